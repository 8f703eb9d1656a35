"""What a language model asks of an attention kernel."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class ModelNeeds:
    """The attention features that one model's config needs.

    `doubts` says where more was assumed than the config states.
    """

    name: str
    head_dims: frozenset[int]
    dtypes: frozenset[str]
    training: bool = False
    window: bool = False
    softcap: bool = False
    alibi: bool = False
    dropout: bool = False
    doubts: tuple[str, ...] = ()
