"""The group report: one self-contained page, with the methods, a model card and a TRIPOD+AI checklist."""

from typing import Any

import pandas as pd

from bidsapp.analysis.map_tables import edge_table, region_table
from bidsapp.analysis.maps import GroupMap
from bidsapp.connectome.atlases import Atlas
from bidsapp.core.names import AnalysisFiles, bids_label
from bidsapp.reports.answer import answer, controlled_for, sites_in_words, verdict
from bidsapp.reports.cautions import result_cautions
from bidsapp.reports.figures import connectivity, maps, performance, quality
from bidsapp.reports.figures.summary import summary
from bidsapp.reports.findings import Findings
from bidsapp.reports.group_outputs import GROUP_MAP_MM, on_grid
from bidsapp.reports.methods import halved_models, signals_context
from bidsapp.reports.pages import Gallery, write_methods, write_page

SHOWN_REGIONS = 15
SHOWN_EDGES = 30
SHOWN_CORRELATIONS = 20


def write_report(files: AnalysisFiles, findings: Findings, workers: int) -> str:
    """Write report.html, its figures and the texts for a paper. Returns the answer, for the terminal."""
    gallery = Gallery(files)
    _add_performance(gallery, findings)
    _add_cohort(gallery, findings)
    if findings.biology:
        findings.biology.add_figures(gallery)
    shown_maps = _add_maps(gallery, findings)

    context = _context(findings)
    context["shown_maps"] = shown_maps
    context["exported"] = files.model.exists()
    write_page(files.report, "group.html", context | {"figures": gallery.save(workers)})
    write_methods(files.folder, "methods.md", context)
    for name in ("model_card.md", "tripod_ai.md"):
        write_page(files.folder / name, name, context)
    replies = [f"{question}? {reply}" for question, reply in context["answer"].items()]
    return "\n".join([context["verdict"], *replies])


def _context(findings: Findings) -> dict[str, Any]:
    """What the templates are written from."""
    cohort = findings.cohort
    samples = cohort.samples
    training = findings.curves["training"]
    return signals_context(findings.records, len(samples), findings.settings.recipe) | {
        "findings": findings,
        "performance": findings.performance,
        "biology": findings.biology,
        "tables": findings.tables,
        "cohort": cohort,
        "target": cohort.target,
        "protocol": findings.settings.protocol,
        "study": findings.settings.study,
        "people": len(set(samples.participants)),
        "classes": {name: int(members.sum()) for name, members in cohort.target.members(samples.labels).items()},
        "exclusions": cohort.ledger["reason"].dropna().str.split(":").str[0].value_counts().to_dict(),
        "at_sites": sites_in_words(cohort),
        "controlled_for": controlled_for(cohort),
        "verdict": verdict(findings),
        "answer": answer(findings),
        "cautions": findings.cautions + result_cautions(findings),
        "atlases": {name: len(features.regions) for name, features in findings.experiment.connectomes.items()},
        "models": {one.model.name: one.model for one in findings.experiment.components if one.atlas},
        "halved": halved_models(findings.experiment.components),
        "epochs": training.groupby("model")["epoch"].max().to_dict() if len(training) else {},
        "motion_limit": cohort.motion_limit,
    }


def _add_performance(gallery: Gallery, findings: Findings) -> None:
    shown = findings.performance
    target = shown.target
    headlines = shown.headlines()
    if len(headlines):
        panels = shown.summary_panels() + (findings.biology.summary_panels() if findings.biology else [])
        gallery.add("summary", summary, headlines, target, panels)
    shown.add_figures(gallery)

    gallery.add("permutations", performance.permutations, shown.shuffles(), target)
    curve = shown.renamed(findings.tables["learningcurve"])
    gallery.add("learning-curve", performance.learning_curve, curve, shown.lead, target)
    gallery.add("training", performance.training, findings.curves["training"])


def _add_cohort(gallery: Gallery, findings: Findings) -> None:
    curves = findings.curves
    gallery.add("quality", quality.motion_by_site, findings.tables["quality"])
    gallery.add("qcfc-distance", quality.qc_fc_by_distance, curves["qcfc-distance"])
    gallery.add("fc-distribution", connectivity.by_class, curves["fc-distribution"], "Fisher z", "Density")
    axis_labels = "Share of edges kept", "Share that is negative"
    gallery.add("negative-edges", connectivity.by_class, curves["negative-edges"], *axis_labels)
    gallery.add("severity", maps.radar, findings.tables.get("severity", pd.DataFrame()).head(SHOWN_CORRELATIONS))


def _add_maps(gallery: Gallery, findings: Findings) -> dict[str, GroupMap]:
    """Draw each model's and method's map, on the first atlas on which it names a region. Returns those, by name."""
    shown: dict[str, GroupMap] = {}
    for one in findings.maps:
        if one.named.any():
            parts = [bids_label(one.maps.model), one.maps.method]
            if one.maps.of_class is not None:
                parts.append(f"class{one.maps.outcome + 1}")
            shown.setdefault("-".join(parts), one)

    for name, one in shown.items():
        regions = findings.regions[one.maps.atlas]
        top = region_table(one).head(min(SHOWN_REGIONS, one.named.sum())).merge(regions, on="region")
        gallery.add(f"{name}-regions", maps.regions, top)
        places = regions.set_index("region")[["x", "y", "z"]].dropna()
        if one.maps.primary:
            atlas = findings.atlases[one.maps.atlas]
            image = on_grid(atlas, GROUP_MAP_MM) if isinstance(atlas, Atlas) else None
            gallery.add(f"{name}-brain", maps.brain, top[top["region"].isin(places.index)], image)
        if one.edges is not None:
            edges = edge_table(one).query("significant == 1")
            edges = edges[edges["region"].isin(places.index) & edges["other_region"].isin(places.index)]
            drawn = edges.head(SHOWN_EDGES)
            gallery.add(f"{name}-connectome", connectivity.connections, drawn, places, "contribution", False)
    gallery.add("time", maps.time_course, findings.tables["time"])
    return shown
