"""The order of a report: the head that every protocol shares, then the detail."""

from rolloutbench.analysis.cost import Currency
from rolloutbench.analysis.gains import GainName
from rolloutbench.analysis.study import Study
from rolloutbench.report import bars, curves, detail_tables, logs, tables
from rolloutbench.report.blocks import Chart, Section, Table
from rolloutbench.report.conduct import conduct_words, tuning_table
from rolloutbench.report.exploration.arms import exploration_tables, exploration_words
from rolloutbench.report.exploration.charts import exploration_charts
from rolloutbench.report.findings import in_summary
from rolloutbench.report.findings.charts import CHARTS
from rolloutbench.report.levers import lever_chart
from rolloutbench.report.results import Summary


def sections(study: Study, summary: Summary) -> list[Section]:
    counted = summary.currency == Currency.DEVICE_SECONDS
    gains = [
        bars.gain_chart(study, GainName.DEVICE_SECONDS, "in device-seconds per step")
        if counted
        else bars.gain_chart(study, GainName.STEP, "in wall seconds per step"),
        bars.gain_chart(study, GainName.TO_QUALITY, "in cost to quality"),
    ]
    costs = [
        tables.cost_table(summary),
        detail_tables.target_table(summary.targets, summary.currency),
        detail_tables.sensitivity_table(summary),
    ]
    qualities = [
        curves.learning_chart(study, summary.currency),
        curves.cost_chart(study),
    ]
    levers = [curves.learning_chart(study, Currency.TOKENS), lever_chart(study)]
    checklists = [
        tables.checklist_table(summary.checklist),
        tables.arm_checklist_table(summary),
        tables.arms_table(summary),
    ]
    drafted = [
        _section("Where the time goes", [tables.phase_table(summary)], [bars.phase_chart(study)]),
        _section(
            "Gains over the baseline",
            [*tables.gain_tables(summary), logs.clock_table(summary)],
            gains,
        ),
        _section("Cost to quality", costs, qualities),
        _section("Fewer tokens, or cheaper ones", [], levers),
        _section("How the study was run", [], [], conduct_words(summary)),
        _section("Tuning", [tuning_table(summary)], []),
        _section("Checklist", checklists, []),
    ]
    for finding, found, text in in_summary(summary):
        charts = CHARTS[finding.key](study, found) if finding.key in CHARTS else []
        section = _section(finding.title, finding.tables(found), [*charts], text)
        drafted.insert(0 if finding.leads else len(drafted), section)
    headlines = detail_tables.headline_table(summary)
    explored, arms = summary.exploration, logs.by_arm(summary)
    drafted += [
        _section(
            "Exploration",
            exploration_tables(explored),
            [*exploration_charts(study, explored)],
            exploration_words(explored),
        ),
        _section(headlines.title, [headlines], [], detail_tables.headline_words(summary)),
        _section("How the logs were read", [logs.timer_table(arms)], [], logs.source_words(arms)),
        _section("Validity", [detail_tables.validity_table(summary)], []),
        _section("Response lengths", [tables.length_table(summary)], [curves.length_chart(study)]),
        _section("Token fates", [tables.fate_table(summary)], [bars.fate_chart(study)]),
        _section("Timeline by worker", [], [bars.timeline_chart(study)]),
    ]
    return [section for section in drafted if section.text or section.tables or section.charts]


def _section(title: str, shown: list[Table], charts: list[Chart | None], text: str = "") -> Section:
    return Section(title, text, [t for t in shown if not t.blank], [c for c in charts if c])
