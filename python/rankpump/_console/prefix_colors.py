"""Gives each rank's prefix a steady colour."""

# No red, which says "error", and no black or white, one of which is the background.
_PREFIX_COLORS = (36, 33, 32, 35, 34, 96, 93, 92, 95, 94)


def paint_prefix(parts: tuple[str, ...], rank: int) -> tuple[str, ...]:
    if parts == ("",):
        return parts
    painted = list(parts)
    painted[0] = f"\x1b[{_PREFIX_COLORS[rank % len(_PREFIX_COLORS)]}m{painted[0]}"
    painted[-1] += "\x1b[0m"
    return tuple(painted)
