"""How the benchmark shows its figures."""

NAMES = {
    "ours_triggerer": "sla_triggers, TriggererCallback",
    "ours_notify": "sla_triggers, notify to a webhook",
    "ours_plain": "sla_triggers, plain callback",
    "deadline_async": "Deadline Alerts, async",
    "deadline_sync": "Deadline Alerts, sync",
    "helper": "Helper task on DateTimeTrigger",
}


def against(measure, value, most):
    return f"{'met   ' if value <= most else 'MISSED'} {measure}: {value:.3g} (at most {most:.3g})"


def draw(lags, path):
    import matplotlib

    matplotlib.use("Agg")
    from matplotlib import pyplot

    sizes = [len(lag_by_contender) for lag_by_contender in lags.values()]
    figure, panels = pyplot.subplots(
        len(lags),
        figsize=(8, 0.3 * sum(sizes) + 0.5 * len(sizes) + 0.4),
        height_ratios=sizes,
        squeeze=False,
        layout="constrained",
    )
    for (panel,), (title, lag_by_contender) in zip(panels, lags.items(), strict=True):
        names = [name for name in reversed(NAMES) if name in lag_by_contender]
        colours = ["#2a7fb8" if name.startswith("ours") else "#a5abb8" for name in names]
        bars = panel.barh([NAMES[name] for name in names], [lag_by_contender[name] for name in names], color=colours)
        panel.bar_label(bars, [f"{lag_by_contender[name]:.3g} s" for name in names], padding=4)
        panel.set_title(title, loc="left", fontsize=10, fontweight="bold")
        panel.set(xticks=[], xlim=(0, max(lag_by_contender.values()) * 1.15))
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle("From the deadline to the callback; each panel has its own scale", fontsize=11)
    figure.savefig(path, dpi=100)
