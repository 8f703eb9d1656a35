"""Words that mean the same wherever a user types them."""


def truth(text: str) -> bool:
    word = text.strip().lower()
    if word not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ValueError("expected true or false")
    return word in ("1", "true", "yes", "on")


def key_name(text: str) -> str:
    """Flash_Attn is flash-attn, and head_dims is head-dims."""
    return text.strip().lower().replace("_", "-")
