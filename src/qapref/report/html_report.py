"""Writes report.html, with every figure and table also as separate files."""

from datetime import date
from pathlib import Path

from qapref.config.study import Study
from qapref.report.elements import Plot, Table, flatten_elements
from qapref.report.figure_export import write_figure
from qapref.report.sections import (
    audio_examples,
    dataset,
    learning_curves,
    method_comparison,
    methods_text,
    pairwise,
    provenance,
    published_results,
    rater_agreement,
    subgroups,
    summary,
    sweeps,
    traces,
)
from qapref.report.study_results import StudyResults
from qapref.report.table_export import write_table_as_csv_and_latex
from qapref.result_paths import ResultPaths
from qapref.storage.output_manifest import OutputDirectory
from qapref.web.html_rendering import write_html_from_template
from qapref.web.plot_style import use_plot_style

SECTION_BUILDERS = {
    "Findings": summary.build_section,
    "A or B": pairwise.build_section,
    "Whole ranking": method_comparison.build_whole_ranking_section,
    "Traces": traces.build_section,
    "Subsets": subgroups.build_subset_section,
    "Sweeps": sweeps.build_section,
    "Published figures": published_results.build_section,
    "Listen": audio_examples.build_section,
    "Ratings": rater_agreement.build_section,
    "Top and bottom": method_comparison.build_top_and_bottom_section,
    "Speakers": subgroups.build_speaker_section,
    "Training": learning_curves.build_section,
    "Data": dataset.build_section,
    "Methods": methods_text.build_section,
    "Provenance": provenance.build_section,
}
_COLLAPSED_SECTION_DESCRIPTIONS = {  # these sections are collapsed when the page loads
    "Top and bottom": "Precision at k, and τ among the highest and lowest clips",
    "Speakers": "τ for each {unit} and gender",
    "Training": "Learning curves, and what was chosen on dev",
    "Data": "The split, the pairs, and what was left out",
    "Methods": "A methods section to adapt for a paper",
    "Provenance": "Fingerprints, versions and settings",
}


def write_report(study: Study, paths: ResultPaths) -> set[Path]:
    """Replace the report.html, figures/ and tables/ of `study`, and return the paths of all files written."""
    outputs = OutputDirectory(paths.study_directory, "report", suggestion="rename it, and run again")
    with outputs.stage_files() as staging_directory:
        write_report_files(StudyResults(study, paths), staging_directory)
    paths.outdated_report.unlink(missing_ok=True)
    return outputs.list_previous_output_files()


def write_report_files(results: StudyResults, output_directory: Path) -> None:
    """Write the page, figures/ and tables/ into `output_directory`, which must not contain them yet."""
    sections = {
        title: elements
        for title, build_section in SECTION_BUILDERS.items()
        if (elements := list(build_section(results)))
    }
    titles = {name: name for name in sections} | {"Speakers": results.split_units.capitalize()}
    all_elements = [element for elements in sections.values() for element in flatten_elements(elements)]
    table_directory = output_directory / "tables"
    figure_directory = output_directory / "figures"
    table_directory.mkdir()
    figure_directory.mkdir()
    for table in (element for element in all_elements if isinstance(element, Table)):
        write_table_as_csv_and_latex(table, table_directory, results.data_label)
    with use_plot_style():
        plots = (element for element in all_elements if isinstance(element, Plot))
        panels = {plot.name: write_figure(plot, figure_directory, results.data_label) for plot in plots}
    write_html_from_template(
        output_directory / results.page_path.name,
        "qapref.report",
        "report.html",
        title=results.study.study,
        facts=summary.list_report_subtitle_phrases(results),
        glossary=summary.format_glossary(results),
        date=date.today().isoformat(),
        data_label=results.data_label,
        synthetic_corpora=sorted(results.synthetic_corpora),
        sections={titles[name]: elements for name, elements in sections.items()},
        collapsed_descriptions={
            titles.get(name): text.format(unit=results.split_unit)
            for name, text in _COLLAPSED_SECTION_DESCRIPTIONS.items()
        },
        panels_by_plot=panels,
    )
