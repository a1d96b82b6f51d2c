"""The table of the quality comparison: each side's best learning rate at the target L0."""

from peers.quality_search import Search

LINE = "{:<13}{:<27}{:>9}{:>9}{:>9}{:>8}  {}"
COMPARABLE = 0.1  # in log L0; further from the target, the nearer run wins whatever its FVU


def rank(search: Search) -> tuple[float, float]:
    scores = search.at_target()
    return max(abs(search.miss(scores)), COMPARABLE), scores.fvu


def cells(searches: list[Search]) -> list[str]:
    notes = [f"failed: {error}" for error in sorted({s.error for s in searches if s.error})]
    if unfinished := sum(not search.finished for search in searches):
        notes.append(f"{unfinished} of {len(searches)} rates unfinished")
    scored = [search for search in searches if search.runs]
    if not scored:
        return ["-", "-", "-", "-", "; ".join(notes)]

    best = min(scored, key=rank)
    scores = best.at_target()
    if pair := best.bracket():
        notes.append(f"between L0 {pair[0].l0:.1f} and {pair[1].l0:.1f}")
    elif not best.is_near():
        notes.append("target not bracketed" if best.setting.needs_coefficient else "L0 off target")
    rates = sorted(search.setting.lr for search in searches if search.setting.lr)
    if len(rates) > 1 and best.setting.lr in (rates[0], rates[-1]):
        notes.append("rate at the search's edge")
    figures = f"{scores.lr:.2g} {scores.l0:.1f} {scores.fvu:.4f} {scores.dead_fraction:.1%}"
    return [*figures.split(), "; ".join(notes)]


def table(searches: list[Search]) -> str:
    rows: dict[tuple[str, str], list[Search]] = {}
    for search in searches:
        setting = search.setting
        side = f"{setting.side} {setting.precision}" + ("" if setting.lr else ", default lr")
        rows.setdefault((setting.architecture, side), []).append(search)
    lines = [LINE.format("architecture", "side", "best lr", "L0", "FVU", "dead", "")]
    lines += [LINE.format(*names, *cells(group)) for names, group in rows.items()]
    return "\n".join(line.rstrip() for line in lines)
