"""Tests of open-set recognition: the classifier, and unknown actions in `predict` and `eval`."""

import csv
import json
import shutil

import numpy as np
import pytest
from helpers import CLASSES, SMALL_OVERRIDES, render_action, write_user_data

import depthjax
from depthjax.cli.main import main
from depthjax.errors import DamagedFileError
from depthjax.runs.kernel_ridge import NEGATIVE_LABEL
from depthjax.runs.open_set import OPEN_SET_FILE, fit_open_set_classifier
from depthjax.synthetic import everyday

# The cluster centers of class 0, class 1 and the negatives, in 12 dimensions.
CENTERS = np.eye(3, 12)


def make_clusters(subject_count=3):
    """Returns embeddings, labels and subjects: two classes per subject, then six negatives."""
    labels = np.array([0, 1] * subject_count + [NEGATIVE_LABEL] * 6)
    embeddings = CENTERS[labels] + np.random.default_rng(0).normal(0, 0.15, (len(labels), 12))
    subjects = [str(index // 2) for index in range(len(labels))]
    return embeddings, labels, subjects


def fit_classifier(embeddings, labels, subjects):
    return fit_open_set_classifier(
        embeddings, labels, subjects, subjects, step=1, temperature=0.5, strictness=0.56
    )


def compute_reference_similarity(exemplars, labels, queries):
    """Solves kernel ridge regression as least squares on the kernel's square root."""
    eigenvalues, eigenvectors = np.linalg.eigh(np.exp(exemplars @ exemplars.T - 1))
    features = eigenvectors * np.sqrt(eigenvalues)
    design_matrix = np.vstack([features, np.sqrt(0.03) * np.eye(len(labels))])
    targets = np.vstack([np.eye(3)[labels], np.zeros((len(labels), 3))])
    weights = np.linalg.lstsq(design_matrix, targets)[0]
    return np.exp(queries @ exemplars.T - 1) @ (eigenvectors / np.sqrt(eigenvalues)) @ weights


def test_threshold_matches_refitting_without_each_subject_and_negative():
    embeddings, labels, subjects = make_clusters()
    classifier = fit_classifier(embeddings, labels, subjects)
    exemplars = classifier.exemplars.astype(float)
    scores = []
    for held_out in [[0, 1], [2, 3], [4, 5], *([index] for index in range(6, 12))]:
        remaining = np.delete(np.arange(12), held_out)
        similarity = compute_reference_similarity(
            exemplars[remaining], labels[remaining], exemplars[held_out]
        )
        scores += list(similarity[:, :2].max(1) - similarity[:, 2].clip(0))
    positive_quantile = np.quantile(scores[:6], 0.05)
    negative_quantile = np.quantile(scores[6:], 0.9)
    expected = negative_quantile + 0.56 * (positive_quantile - negative_quantile)
    assert classifier.threshold == pytest.approx(expected, abs=1e-6)


def test_familiarity_matches_kernel_ridge_regression():
    embeddings, labels, subjects = make_clusters()
    classifier = fit_classifier(embeddings, labels, subjects)
    query = CENTERS[0] - classifier.center
    (similarity,) = compute_reference_similarity(
        classifier.exemplars.astype(float), labels, query[None] / np.linalg.norm(query)
    )
    _, familiarity = classifier.predict(np.array([0.75, 0.25]), CENTERS[0])
    expected_score = similarity[0] - max(similarity[2], 0)
    assert familiarity + classifier.threshold == pytest.approx(expected_score, 1e-3)


def test_classifier_applies_temperature():
    probabilities, _ = fit_classifier(*make_clusters()).predict(np.array([0.75, 0.25]), CENTERS[0])
    np.testing.assert_allclose(probabilities, [0.9, 0.1])


@pytest.mark.parametrize("subject_count", [1, 3])
def test_classifier_accepts_class_and_rejects_negative(subject_count):
    classifier = fit_classifier(*make_clusters(subject_count))
    probabilities = np.array([0.6, 0.4])
    _, class_familiarity = classifier.predict(probabilities, CENTERS[0])
    _, negative_familiarity = classifier.predict(probabilities, CENTERS[2])
    assert class_familiarity > 0 > negative_familiarity


def test_fit_drops_negative_that_matches_class():
    embeddings, labels, subjects = make_clusters()
    embeddings[-1] = embeddings[0]
    assert fit_classifier(embeddings, labels, subjects).labels.tolist() == labels[:-1].tolist()


@pytest.fixture(scope="module")
def recognizer(run):
    return depthjax.load(run)


def test_run_accepts_trained_actions(recognizer):
    assert all(recognizer.predict(render_action(action, 7)).known for action in CLASSES)


@pytest.mark.parametrize("motion", ["frozen", "standing", "turning"])
def test_run_rejects_untrained_motion(recognizer, motion):
    if motion == "frozen":
        clip = render_action("wave", 7)[[15] * 8]
    else:
        clip = everyday.render_everyday_clip(motion, 50)
    prediction = recognizer.predict(clip)
    assert not prediction.known
    assert prediction.familiarity < 0
    assert prediction.label in CLASSES


def test_predict_prints_unknown_with_nearest_class(run, tmp_path, capsys):
    np.save(tmp_path / "still.npy", everyday.render_everyday_clip("standing", 50))
    command = ["predict", f"--workdir={run}", str(tmp_path / "still.npy")]
    assert main([*command, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["known"] is False
    assert main(command) == 0
    assert f"still.npy: unknown; nearest: {result['label']} " in capsys.readouterr().out


@pytest.fixture(scope="module")
def evaluation(run, tmp_path_factory):
    """The metrics and output directory for one correct, one mislabeled and one unknown clip."""
    directory = tmp_path_factory.mktemp("open_set")
    run_directory = shutil.copytree(run, directory / "run")
    data_directory = write_user_data(directory / "other", ["kick"], [7])
    np.save(data_directory / "kick" / "s8.npy", render_action("wave", 8))
    (data_directory / "idle").mkdir()
    np.save(data_directory / "idle" / "s7.npy", everyday.render_everyday_clip("standing", 50))
    metrics = depthjax.evaluate(run_directory, data_directory)
    (output_directory,) = run_directory.glob("eval/*")
    return metrics, output_directory


def test_eval_scores_unknown_classes_separately(evaluation):
    metrics, _ = evaluation
    assert (metrics["num_test"], metrics["accuracy"], metrics["accepted"]) == (2, 0.5, 1)
    assert metrics["unknown"] == {
        "num_clips": 1,
        "rejected": 1,
        "auroc": 1,
        "accuracy_on_all": pytest.approx(2 / 3),
        "per_class": {"idle": 1},
    }


def test_predictions_csv_has_known_column(evaluation):
    _, output_directory = evaluation
    rows = csv.DictReader((output_directory / "predictions.csv").read_text().splitlines())
    assert {row["label"]: row["known"] for row in rows} == {"kick": "True", "idle": "False"}


def test_report_lists_nearest_training_clips_of_misclassification(evaluation):
    _, output_directory = evaluation
    html = (output_directory / "report.html").read_text()
    for text in "Runner-up", "Nearest <b>kick</b><br>kick/", "Nearest <b>wave</b><br>wave/":
        assert html.count(text) == 1


def test_load_rejects_damaged_open_set_file(run_copy):
    path = run_copy / OPEN_SET_FILE
    path.write_bytes(path.read_bytes()[:-1] + b"\x55")
    with pytest.raises(DamagedFileError, match=OPEN_SET_FILE):
        depthjax.load(run_copy)


def test_training_restores_missing_open_set_file(run_copy, recognizer, user_data):
    (run_copy / OPEN_SET_FILE).unlink()
    assert depthjax.evaluate(run_copy)["finished"] is False
    assert depthjax.train(data=user_data, workdir=run_copy, overrides=SMALL_OVERRIDES)["finished"]
    clip = render_action("bow", 7)
    assert depthjax.load(run_copy).predict(clip) == recognizer.predict(clip)
