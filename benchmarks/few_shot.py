"""Accuracy tables of ma3. Models are saved under RUNS, and an interrupted run resumes from there.

python -m benchmarks.few_shot RUNS [few-classes] [novel-crops] [omniglot] [crops]
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.ensemble import RandomForestClassifier

import ma3
from benchmarks.sets import DATA
from ma3.episodes import EpisodeSampler
from ma3.evaluation import Score

TEST_EPISODE_COUNT = 1000
# λ is the best of 1, 10 and 100 on the validation classes after 1,000 episodes.
OMNIGLOT_RECIPE = ma3.Recipe(episodes=5000, ways=60, shots=1, queries=2, penalty=100)
CROP_RECIPE = ma3.Recipe(episodes=1000, shots=5)
SEEDS = (0, 1, 2)
TEST_CHARACTER_COUNT = 100
FEW_CLASS_RECIPES = {
    "protonet": ma3.Recipe(learner="protonet", width=24, episodes=600, queries=2),
    "matching": ma3.Recipe(learner="matching", width=24, episodes=600, queries=2),
    "maml": ma3.Recipe(learner="maml", width=24, episodes=600, queries=2, ways=5, inner_steps=1, inner_rate=0.4),
}
TRAINING_CHARACTER_COUNT = 20
FEW_CLASS_AUGMENTS = ("none", "affine", "random-all", "random-classes", "budgeted")
NOVEL_CROP_AUGMENTS = ("none", "random-all", "random-classes", "budgeted")


def build_ablations(recipe):
    """Return the training configuration of each table column."""
    return {
        "none": replace(recipe, augment="none", penalty=0),
        "random": replace(recipe, augment="random", penalty=0),
        "λ = 0": replace(recipe, penalty=0),
        "MA³": recipe,
    }


def load_or_train_model(chips, recipe, model_directory):
    recipe = recipe.resolve_defaults(chips)
    if (model_directory / "card.json").exists() and (model := ma3.load_model(model_directory)).card.recipe == recipe:
        return model
    return ma3.train(chips.split("train", "val"), recipe, model_directory, overwrite=True)


def format_score(score):
    return f"{100 * score.accuracy:.2f} ± {100 * score.interval:.2f}"


def run_ablations(chips, recipe, output_directory, episode_sizes):
    """Train one model per column, and print a row for each (ways, shots) in episode_sizes. Return the rows by size."""
    models = {
        name: load_or_train_model(chips, ablation, output_directory / str(index))
        for index, (name, ablation) in enumerate(build_ablations(recipe).items())
    }
    test_chips, rows = models["none"].prepare_chips(chips.split("test")), {}
    for ways, shots in episode_sizes:
        episode_options = {"ways": ways, "shots": shots, "episodes": TEST_EPISODE_COUNT}
        row = {name: ma3.evaluate(model.learner, test_chips, **episode_options) for name, model in models.items()}
        row["MA³ gain"] = row["MA³"].compute_gain(row["none"])
        if chips.overhead and recipe.learner != "maml":
            d4_score = ma3.evaluate(models["MA³"].learner, test_chips, d4=True, **episode_options)
            row["D4 TTA gain"] = d4_score.compute_gain(row["MA³"])
        cells = (f"{name} {format_score(score)} |" for name, score in row.items())
        print(f"{output_directory.name}, {ways}-way {shots}-shot:", *cells, flush=True)
        rows[ways, shots] = row
    return rows


def compute_band_means(chips):
    return np.nanmean(np.where(chips.masks[:, None], chips.images, np.nan), axis=(2, 3))


def evaluate_baselines(chips, ways, shots, queries=15):
    """Score two classical classifiers on each field's band means, with the episodes that ma3.evaluate samples."""
    test_chips = chips.split("test")
    eigenvalues, eigenvectors = np.linalg.eigh(np.cov(compute_band_means(chips.split("train", "val")).T))
    band_means = compute_band_means(test_chips)
    whitened_means = band_means @ eigenvectors / np.sqrt(eigenvalues)
    sampler = EpisodeSampler(test_chips, ways=ways, shots=shots, queries=queries)
    support_labels, query_labels = np.arange(ways).repeat(shots), np.arange(ways).repeat(queries)
    centroid_accuracies, forest_accuracies = [], []
    for support_indices, query_indices in map(sampler.sample_indices, range(TEST_EPISODE_COUNT)):
        centroids = whitened_means[support_indices].reshape(ways, shots, -1).mean(axis=1)
        distances = np.square(whitened_means[query_indices, None] - centroids).sum(axis=2)
        centroid_accuracies.append(np.mean(distances.argmin(axis=1) == query_labels))
        forest = RandomForestClassifier(random_state=0).fit(band_means[support_indices], support_labels)
        forest_accuracies.append(forest.score(band_means[query_indices], query_labels))
    return {
        "whitened centroid": Score(np.array(centroid_accuracies)),
        "random forest": Score(np.array(forest_accuracies)),
    }


def search_penalty(chips, recipe):
    scores = ma3.search(chips, recipe, report=lambda penalty, score: print(f"  λ = {penalty}: {format_score(score)}"))
    return next(iter(scores))


def run_omniglot_benchmark(runs_directory):
    chips = ma3.read_chips(DATA / "few-shot/omniglot.npz")
    run_ablations(chips, OMNIGLOT_RECIPE, runs_directory / "omniglot", [(20, 5), (20, 1), (5, 5), (5, 1)])


def run_crop_benchmark(runs_directory):
    learners_by_dataset = {"usa-cdl": ("protonet", "matching", "maml", "gaussian"), "india": ("gaussian",)}
    for dataset_name, learners in learners_by_dataset.items():
        chips = ma3.read_chips(DATA / f"few-shot/{dataset_name}.npz")
        penalty = search_penalty(chips, replace(CROP_RECIPE, episodes=300))
        for learner in learners:
            recipe = replace(CROP_RECIPE, learner=learner, penalty=penalty, tasks=4 if learner == "maml" else 1)
            rows = run_ablations(chips, recipe, runs_directory / f"{dataset_name}-{learner}", [(5, 5), (5, 1)])
        for baseline_name, baseline_score in evaluate_baselines(chips, ways=5, shots=5).items():
            gain = rows[5, 5]["MA³"].compute_gain(baseline_score)
            print(f"  {baseline_name}: {format_score(baseline_score)}; gain of {learners[-1]}: {format_score(gain)}")


def select_characters(chips, count, seed):
    """Return the chips of random Omniglot characters, each with its four rotations."""
    characters = np.random.default_rng(seed).permutation(len(chips.classes) // 4)[:count]
    return chips.select_subset(np.isin(chips.labels // 4, characters))


def score_few_class_trial(omniglot, learner, augment, seed, runs_directory):
    """Return the 1-shot test accuracy. The seed selects the characters, the initial weights and the episodes."""
    recipe = replace(FEW_CLASS_RECIPES[learner], augment=augment, seed=seed)
    training_chips = select_characters(omniglot.split("train"), TRAINING_CHARACTER_COUNT, seed)
    model = load_or_train_model(training_chips, recipe, runs_directory / f"few-classes-{learner}-{augment}-{seed}")
    test_chips = model.prepare_chips(select_characters(omniglot.split("test"), TEST_CHARACTER_COUNT, 0))
    return ma3.evaluate(model.learner, test_chips, ways=recipe.ways, queries=5, episodes=300).accuracy


def score_novel_crop_trial(chips, augment, seed, runs_directory):
    """Return the 5-way 5-shot accuracy on the test classes."""
    recipe = ma3.Recipe(episodes=300, shots=5, width=32, seed=seed, augment=augment)
    model = load_or_train_model(chips, recipe, runs_directory / f"{Path(chips.name).stem}-{augment}-{seed}")
    return ma3.evaluate(model.learner, model.prepare_chips(chips.split("test")), shots=5, episodes=300).accuracy


def print_paired_trials(name, accuracies):
    """Print each method's mean gain over none, and its range over the seeds."""
    gains = {method: 100 * np.subtract(values, accuracies["none"]) for method, values in accuracies.items()}
    cells = (f"{method} {gain.mean():+.1f} ({gain.min():+.1f} to {gain.max():+.1f})" for method, gain in gains.items())
    print(f"{name}: {100 * np.mean(accuracies['none']):.1f} without augmentation", *cells, sep=" | ", flush=True)


def run_few_class_benchmark(runs_directory):
    omniglot = ma3.read_chips(DATA / "few-shot/omniglot.npz")
    for learner in FEW_CLASS_RECIPES:
        accuracies = {
            augment: [score_few_class_trial(omniglot, learner, augment, seed, runs_directory) for seed in SEEDS]
            for augment in FEW_CLASS_AUGMENTS
        }
        print_paired_trials(learner, accuracies)


def run_novel_crop_benchmark(runs_directory):
    for dataset_name in ("usa-cdl", "central-asia-ndvi"):
        chips = ma3.read_chips(DATA / f"few-shot/{dataset_name}.npz")
        accuracies = {
            augment: [score_novel_crop_trial(chips, augment, seed, runs_directory) for seed in SEEDS]
            for augment in NOVEL_CROP_AUGMENTS
        }
        print_paired_trials(dataset_name, accuracies)


BENCHMARKS = {
    "few-classes": run_few_class_benchmark,
    "novel-crops": run_novel_crop_benchmark,
    "omniglot": run_omniglot_benchmark,
    "crops": run_crop_benchmark,
}

if __name__ == "__main__":
    for benchmark_name in sys.argv[2:] or BENCHMARKS:
        BENCHMARKS[benchmark_name](Path(sys.argv[1]))
