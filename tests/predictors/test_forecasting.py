import numpy as np
import polars as pl
import pytest

import seqloom
from seqloom.corpus.series import Series, read_series
from seqloom.settings.data import Reading

WAVE = np.sin(0.01 * np.arange(1, 1001)) + np.random.default_rng(0).normal(0, 0.2, 1000)


@pytest.mark.parametrize(("name", "settings"), [("Window", {"size": 4}), ("Rnn", {"steps": 8}), ("Gru", {"steps": 8})])
def test_a_noisy_wave_is_forecast_and_a_reloaded_model_agrees(name, settings, tmp_path):
    model = getattr(seqloom, f"{name}Forecaster").fit(WAVE[:600], WAVE[600:700], epochs=15, **settings)
    scores = model.evaluate(Series(WAVE, "", 700)).scores
    assert scores["mse_1"] <= 0.06 < scores["baseline_mse_1"]
    model.save(tmp_path / "model")
    assert seqloom.load(tmp_path / "model").forecast(WAVE, 100) == model.forecast(WAVE, 100)


def test_errors_are_those_of_forecasts_that_see_only_the_past():
    model = seqloom.WindowForecaster.fit(WAVE[:100], epochs=3)
    scores = model.evaluate(Series(WAVE[:130], "", 100)).scores
    for steps in (1, 4, 16, 64):
        errors = [model.forecast(WAVE[: point - steps + 1], steps)[-1] - WAVE[point] for point in range(100, 130)]
        assert scores[f"mse_{steps}"] == pytest.approx(np.mean(np.square(errors)), rel=1e-4)
        assert scores[f"baseline_mae_{steps}"] == pytest.approx(
            np.abs(WAVE[100:130] - WAVE[100 - steps : 130 - steps]).mean()
        )


def test_a_constant_series_stays_constant():
    assert seqloom.WindowForecaster.fit([5.0] * 40, epochs=2).forecast([5], 3) == pytest.approx([5] * 3, abs=0.05)


@pytest.mark.parametrize(
    "text",
    [
        '"Date","Temp"\r\n"1981-01-30",1.5\r\n"1981-01-31",-2\r\n"1981-02-01",3',
        "\ufeffReadings\n\nDate;Temp\n30.01.1981;1,5\n;\n31.01.1981;-2\n01.02.1981;3\n",
        "date\ttemp\n02/01/1981\t3\n01/31/1981\t-2\n01/30/1981\t1.5\n",
        "month, temp\n1981-02, -2\n1981-01, 1.5\n1981-03, 3\n",
        ",x\n0,1.5\n1,-2\n2,3\n",
        "1.5\n-2\n3\n",
        "t;x\n1;1,500\n2;-2,000\n3;3,000\n",
        ",0\n0,1.5\n1,-2\n2,3\n",
        "Report of 2024\nlevel\n１.５\n−2\n3\n",
        "Report,\n2024\ndate,x\n2024-01-01,1.5\n2024-01-02,-2\n2024-01-03,3\n",
    ],
)
def test_a_series_reads_the_same_however_it_was_saved(file, text):
    assert read_series(file(text, "a.csv"), Reading()).values.tolist() == [1.5, -2, 3]


def test_a_parquet_column_is_read(tmp_path):
    pl.DataFrame({"t": [2, 1], "a": [1.0, 2.0], "b": [7, 9], "on": [True, False]}).write_parquet(tmp_path / "a.parquet")
    assert read_series(tmp_path / "a.parquet", Reading(label_column="B")).values.tolist() == [9, 7]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("t,x\n1,4\n2,\n3,9\n", "line 3"),
        ("a,b\n1,5\n7,2\n", "--label-column: a, b"),
        ("t,x\n1,4\n2\n", "line 3: expected 2"),
        ("x\n", "no rows"),
        ("", "no rows"),
        ("t\tx\n1\t7\n2\t1,500\n3\t9\n", "line 3"),
        ("x\nn/a\n1\n5\n", "line 2"),
        ("d,x\n2024-01-01,\n2024-01-02,1\n2024-01-03,5\n", "line 2"),
        ("d,x\n2024-01-01,1\n2024-01-02,3\nTotal,4\n", "line 4"),
        ("x\n1,5\n2,5\n", "expected 1"),
    ],
)
def test_a_doubtful_series_is_refused(file, text, message):
    with pytest.raises(seqloom.InputError, match=message):
        read_series(file(text, "a.csv"), Reading())
