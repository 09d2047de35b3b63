"""Constraints between model settings. Each function raises a UserError that names the setting and its value."""

from dentaljax.errors import require
from dentaljax.ops.masking import count_masked


def require_at_most(name: str, value: int, limit_name: str, limit: int) -> None:
    require(value <= limit, f"{name} must be at most {limit_name} ({limit}), not {value}")


def require_multiple(name: str, value: int, divisor: int, divisor_name: str = "") -> None:
    expected = f"{divisor_name} ({divisor})" if divisor_name else divisor
    require(value % divisor == 0, f"{name} must be a multiple of {expected}, not {value}")


def require_nonempty_mask(mask_ratio: float, token_count: int, token_name: str) -> None:
    require(
        count_masked(token_count, mask_ratio) > 0,
        f"model.mask_ratio must mask at least one of the {token_count} {token_name}, but {mask_ratio} masks none",
    )
