"""Invented labels on the real ABIDE signals (AAL, 15 sites), where the right answer is "nothing".

For each kind of label this prints the mean headline, and the share of runs in which its interval excludes chance,
the p-value is under 0.05, and any region is named. Finished runs are kept in --results, so it can be resumed.
"""

import argparse
import json
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[1])
    from bidsapp.core.environment import limit_threads, tune_memory

    limit_threads()
    tune_memory()

import numpy as np
import pandas as pd

from benchmarks.real_cohorts import cache_folder, prepared
from bidsapp.analysis.maps import group_maps
from bidsapp.analysis.performance import main_rows, uses_confounds
from bidsapp.analysis.permutation import quick_test
from bidsapp.analysis.scoring import Scorer
from bidsapp.cli.app import parse
from bidsapp.core.options import Training
from bidsapp.learning import training
from bidsapp.learning.components import choose_components
from bidsapp.learning.experiment import Experiment
from bidsapp.learning.running import train
from bidsapp.learning.splits import make_splits
from bidsapp.learning.targets import Score, SeveralClasses, TwoClasses
from bidsapp.levels.feature_source import FeatureSource
from bidsapp.levels.group import plan_from

KINDS = ("coin", "site", "motion", "age", "mixture", "score", "three", "rare")
NOISE = 0.9  # Beside a confound with an SD of 1.
RUNS_PER_SPLIT = 25


def load(models, inner_folds):
    """ABIDE's samples with the default covariates, its connectomes, the models, and the default training options."""
    bids, output = prepared("abide")
    options = ["--atlases", "AAL", "--repeats", "1", "--inner-folds", str(inner_folds), "--models", *models]
    settings = parse([str(bids), str(output), "group", *options])
    source = FeatureSource.of(settings)
    settings, plan = plan_from(source, settings)
    window = settings.recipe.window if any(model.reads_windows for model in plan.models) else 0
    return plan, source.load(settings, plan.cohort.scans, plan.atlases, window), settings.protocol


def standard(values):
    return (values - values.mean()) / values.std()


def invent(kind, cohort, random):
    """The cohort's samples with labels that depend on nothing but its confounds."""
    samples = cohort.samples
    sites, site = np.unique(samples.sites, return_inverse=True)
    noise = NOISE * random.standard_normal(len(samples))
    motion = pd.Series(np.log(cohort.variables["mean FD (mm)"])).groupby(site).transform(standard).to_numpy()
    age = pd.Series(np.log(cohort.variables["age"])).groupby(site).transform(standard).to_numpy()
    prevalence = random.permutation(np.linspace(0.15, 0.85, len(sites)))[site]
    if kind == "score":  # The real ages, shuffled: they are skewed, as symptom scores are.
        return replace(samples, labels=random.permutation(cohort.variables["age"]), target=Score(kind, kind))
    if kind == "three":
        labels = random.choice(3, len(samples), p=[0.5, 0.3, 0.2])
        return replace(samples, labels=labels, target=SeveralClasses(kind, ("a", "b", "c")))
    is_male = cohort.variables["sex"] == "male"
    liability = {
        "coin": noise,
        "site": prevalence - random.random(len(samples)),
        "motion": motion + noise,
        "age": age + noise,
        "rare": standard(motion + age + noise) - 1,  # About one in six is a case.
        "mixture": standard(motion - standard(cohort.variables["age"]) + standard(prevalence) + is_male) + noise,
    }[kind]
    return replace(samples, labels=(liability > 0).astype(int), target=TwoClasses(kind, "case", "control"))


def judge(trained):
    """What a report would say."""
    scorer = Scorer.for_experiment(trained.experiment)
    rows = trained.predictions()
    chance = scorer.samples.target.chance
    headline = scorer.headline(next(iter(rows.values())))
    result = {
        "headline": headline.value,
        "interval_excludes_chance": not headline.ci_low <= chance <= headline.ci_high,
        "p_under_0.05": quick_test(trained, scorer).p < 0.05,
        "names_a_region": any(bool(one.named.any()) for one in group_maps(trained, scorer)),
    }
    # What each model has earned from the confounds shows in its plain AUC within folds.
    unadjusted = replace(scorer, adjustment=replace(scorer.adjustment, weights=np.ones(scorer.samples.outcomes.shape)))
    for row in main_rows(rows)[1:]:
        if not uses_confounds(row) and not scorer.samples.target.continuous:
            result[f"plain_{row[0]}"] = unadjusted.without_intervals().headline(rows[row]).value
    return result


def runs(models, inner_folds, kinds, count, finished):
    """Yield the result of each run that is not `finished`.

    With `linear` alone, most of a run would go into preparing features, which needs no label. So 25 runs of every
    kind share one split that is blind to their labels, and its prepared features. With networks, each has its own.
    """
    plan, connectomes, protocol = load(models, inner_folds)
    components, _ = choose_components(plan.models, plan.cohort.samples, connectomes)
    components = [component for component in components if component.atlas]
    shares_splits = list(models) == ["linear"]
    prepare_fold = training.prepare_fold
    folds = {}

    def prepare_once(job):
        key = job.component, job.split.test.tobytes()
        if key not in folds:
            folds[key] = prepare_fold(job)
        return folds[key]

    for number in range(count):
        if number % RUNS_PER_SPLIT == 0:
            folds.clear()
        for kind in kinds:
            if (kind, number) in finished:
                continue
            samples = invent(kind, plan.cohort, np.random.default_rng([KINDS.index(kind), number, 2027]))
            seeded = replace(protocol, seed=number)
            splits = make_splits(samples, seeded)
            if shares_splits:
                blind = replace(plan.cohort.samples, labels=np.arange(len(samples)) % 2)
                splits = make_splits(blind, replace(protocol, seed=number // RUNS_PER_SPLIT))
            with patch.object(training, "prepare_fold", prepare_once if shares_splits else prepare_fold):
                trained = train(Experiment(samples, connectomes, components, splits, seeded))
            yield {"kind": kind, "number": number} | judge(trained)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["linear"], help="linear must be among them")
    parser.add_argument("--inner-folds", type=int, default=Training.inner_folds)
    parser.add_argument("--kinds", nargs="+", default=KINDS, choices=KINDS)
    parser.add_argument("--runs", type=int, default=100, help="of each kind")
    parser.add_argument("--results", type=Path, help="a file of JSON lines; default: in the cache of the cohorts")
    arguments = parser.parse_args()
    path = arguments.results or cache_folder() / f"validity-{'-'.join(arguments.models)}-{arguments.inner_folds}.jsonl"
    results = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
    finished = {(result["kind"], result["number"]) for result in results}
    for result in runs(arguments.models, arguments.inner_folds, arguments.kinds, arguments.runs, finished):
        results.append(result)
        with path.open("a") as file:
            print(json.dumps(result), file=file)
    by_kind = pd.DataFrame(results).drop(columns="number").groupby("kind", sort=False)
    print(by_kind.mean().round(3).assign(runs=by_kind.size()).to_string())


if __name__ == "__main__":
    main()
