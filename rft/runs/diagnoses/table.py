"""A diagnosis as text for a terminal."""

from collections.abc import Iterator, Sequence

from rft.runs.diagnoses.records import Change, Diagnosis, Figures, Rate


def table_lines(diagnosis: Diagnosis) -> Iterator[str]:
    overall, slips = diagnosis.overall, diagnosis.slips
    trained = f" as trained in {diagnosis.run}" if diagnosis.run else ""
    yield f"\n{diagnosis.model}{trained}, on {diagnosis.data}"
    yield (
        f"{overall.wrong:,} wrong and {overall.right:,} right answers ({diagnosis.answers}), "
        f"to {diagnosis.problems:,} problems. In brackets are 95% intervals."
    )
    yield from _detection(overall)
    yield from _localisation(overall)
    yield from _correction(overall)
    if len(overall.curve) > 2:
        yield from _grid(
            ("Rounds of revision", "right", "wrong → right", "right → wrong", "unreadable"),
            [
                (
                    str(point.round),
                    *map(_rate, (point.correct, point.fixed, point.broken)),
                    str(point.unreadable.count),
                )
                for point in overall.curve
            ],
        )
    if types := diagnosis.error_types:
        yield from _groups(f"Error type ({types.labels})", types.figures)
    if slips.in_wrong.count or slips.in_right.count:
        yield from _groups("Equations recomputed", diagnosis.by_slip)
        yield f"  Right answers with a slip: {_rate(slips.in_right)}."
        if slips.at_marked_step.total:
            yield f"  The first slip is in the marked step: {_rate(slips.at_marked_step)}."


def _detection(figures: Figures) -> Iterator[str]:
    if detection := figures.detection:
        sets = {
            "wrong answers": detection.wrong,
            "right answers (false alarms)": detection.right,
            "  of those, with a wrong step": detection.right_with_wrong_step,
        }
        yield from _grid(
            ("Detection", "flagged", "passed", "unreadable"),
            [
                (name, _rate(said.flagged), str(said.passed.count), str(said.unreadable.count))
                for name, said in sets.items()
                if said.flagged.total
            ],
        )
        if detection.p_value is not None:
            yield f"  That wrong and right answers are flagged alike: p = {detection.p_value:.2g}."


def _localisation(figures: Figures) -> Iterator[str]:
    if found := figures.localisation:
        rows = [
            ("steps blamed", ", ".join(f"{step} ×{times}" for step, times in found.blamed.items()) or "-"),
            ("unreadable", _rate(found.unreadable)),
        ]
        if found.exact.total:
            rows += [
                ("the marked step", _rate(found.exact)),
                ("by chance", f"{found.chance:.0%}, p = {found.p_value:.2g}"),
                ("always the commonest", _rate(found.commonest)),
            ]
        yield from _grid(("Localisation", ""), rows)


def _correction(figures: Figures) -> Iterator[str]:
    def cells(change: Change) -> tuple[str, str, str]:
        paired = change.against_control
        against = f"+{paired.fixed} -{paired.broken}, p = {paired.p_value:.2g}" if paired else "-"
        return _rate(change.changed), str(change.unreadable.count), against

    for side, heading in (("wrong", "wrong → right"), ("right", "right → wrong")):
        changes = {name: getattr(correction, side) for name, correction in figures.correction.items()}
        yield from _grid(
            (f"Correction of {side} answers", heading, "unreadable", "right, against control"),
            [(name, *cells(change)) for name, change in changes.items() if change.changed.total],
        )


def _groups(title: str, groups: dict[str, Figures]) -> Iterator[str]:
    """A column for each group of wrong answers."""
    rows = {
        name: row for name, row in side_by_side(groups).items() if not name.startswith(("false", "broken"))
    }
    yield from _grid(
        (title, *(f"{group} ({figures.wrong})" for group, figures in groups.items())),
        [(name, *(_rate(values.get(group)) for group in groups)) for name, values in rows.items()],
    )


def side_by_side(groups: dict[str, Figures]) -> dict[str, dict[str, Rate]]:
    """Each figure, for each group of answers."""
    rows: dict[str, dict[str, Rate]] = {}
    for group, figures in groups.items():
        for name, rate in headline(figures).items():
            rows.setdefault(name, {})[group] = rate
    return rows


def headline(figures: Figures) -> dict[str, Rate]:
    """The main figures by name, as far as they were measured."""
    rates: dict[str, Rate] = {}
    if detection := figures.detection:
        rates |= {"flagged": detection.wrong.flagged, "false alarms": detection.right.flagged}
    if figures.localisation:
        rates["located"] = figures.localisation.exact
    for condition, correction in figures.correction.items():
        rates[f"fixed, {condition}"] = correction.wrong.changed
        rates[f"broken, {condition}"] = correction.right.changed
    if len(figures.curve) > 2:
        rates |= {
            "fixed, last round": figures.curve[-1].fixed,
            "broken, last round": figures.curve[-1].broken,
        }
    return {name: rate for name, rate in rates.items() if rate.total}


def _rate(rate: Rate | None) -> str:
    if rate is None or rate.ci95 is None:
        return "-"
    return f"{rate.count}/{rate.total} {rate.rate:.0%} [{100 * rate.ci95[0]:.0f}, {100 * rate.ci95[1]:.0f}]"


def _grid(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    if rows:
        lines = [heading, *((f"  {name}", *cells) for name, *cells in rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        yield ""
        for line in lines:
            yield "   ".join(map(str.ljust, line, widths)).rstrip()
