"""A recipe's options: its defaults, then what the models need, then what the user set."""

import re
from collections.abc import Iterator, Mapping, Sequence

from gfxsmith.errors import UsageError, did_you_mean
from gfxsmith.model.needs import ModelNeeds
from gfxsmith.model.recipe import Need, Option, Recipe, Variant
from gfxsmith.model.schema import OptionValue
from gfxsmith.model.words import truth

_TYPE_NAMES = {"float16": "fp16", "f16": "fp16", "half": "fp16", "bfloat16": "bf16"}


def choose_options(
    recipe: Recipe, variant: Variant, given: Mapping[str, object], models: Sequence[ModelNeeds]
) -> tuple[dict[str, OptionValue], list[str]]:
    """Every option's value, and warnings."""
    needed = for_models(variant, models)
    values = {name: option.default for name, option in variant.options.items()} | needed
    known = {name for other in recipe.variants for name in other.options}
    warnings = []
    for name, value in given.items():
        where = f"{recipe.name}.{name}"
        if name not in known:
            hint = did_you_mean(name, known, otherwise=f"see gfxsmith show {recipe.name}")
            raise UsageError(f"{recipe.name} has no option {name!r}", hint=hint)
        if name not in variant.options:
            warnings.append(f"{where} has no effect on the {variant.name} variant")
            continue
        values[name] = _read(where, variant.options[name], value)
        if name in needed and _is_less(values[name], needed[name], variant.options[name]):
            warnings.append(f"{where} leaves out some of what --for-model would build")
    return values, warnings


def for_models(variant: Variant, models: Sequence[ModelNeeds]) -> dict[str, OptionValue]:
    if not (models and variant.model):
        return {}
    joined = {option: _joined(need, models) for option, need in variant.model.options.items()}
    every_size = set(range(8, (variant.model.max_head_dim or 0) + 1, 8))
    for option, value in joined.items():
        if every_size and isinstance(value, tuple) and every_size <= set(value):
            joined[option] = variant.options[option].default  # a config that does not tell
    return {**variant.model.set, **joined}


def cannot_compute(variant: Variant, models: Sequence[ModelNeeds]) -> Iterator[str]:
    if not (rules := variant.model):
        return
    for model in models:
        if rules.max_head_dim and (size := max(model.head_dims)) > rules.max_head_dim:
            yield f"{model.name} has head size {size}, and the limit is {rules.max_head_dim}"
        for need, advice in rules.lacks.items():
            if _joined(need, [model]):
                yield f"{model.name} needs {need}: {advice}"


def _joined(need: Need, models: Sequence[ModelNeeds]) -> OptionValue:
    values = [getattr(model, need.replace("-", "_")) for model in models]
    return any(values) if isinstance(values[0], bool) else tuple(sorted(set().union(*values)))


def _is_less(value: OptionValue, needed: OptionValue, option: Option) -> bool:
    if isinstance(value, tuple) and isinstance(needed, tuple):
        return value != option.default and not set(needed) <= set(value)
    return needed is True and value is False


def _read(where: str, option: Option, value: object) -> OptionValue:
    default = option.default
    try:
        if isinstance(default, bool):
            return truth(str(value))
        if not isinstance(default, tuple):
            return _item(option, str(value), isinstance(default, int))
        listed = value if isinstance(value, list | tuple) else re.split(r"[\s,;\[\]]+", str(value))
        numeric = option.min is not None or any(type(x) is int for x in default + option.choices)
        items = {_item(option, str(item), numeric) for item in listed if item != ""}
        if not items and default:
            raise ValueError("expected at least one value")
        return default if items == set(default) else tuple(sorted(items))
    except ValueError as error:
        raise UsageError(f"{where} cannot be {value!r}", hint=str(error)) from error


def _item(option: Option, text: str, numeric: bool) -> int | str:
    item: int | str = text.strip().strip("'\"")
    if numeric:
        if not re.fullmatch(r"-?\d{1,18}", str(item)):
            raise ValueError("expected a whole number")
        item = int(item)
        if option.min is not None and item < option.min:
            raise ValueError(f"the least is {option.min}")
        if option.max is not None and item > option.max:
            raise ValueError(f"the most is {option.max}")
    if not option.choices:
        return item
    choices = {str(choice).lower(): choice for choice in option.choices}
    word = str(item).lower()
    if (choice := choices.get(word, choices.get(_TYPE_NAMES.get(word, "")))) is None:
        raise ValueError(did_you_mean(word, choices, otherwise=f"choose from {', '.join(choices)}"))
    return choice
