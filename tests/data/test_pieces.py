"""A source of rows of one's own, made as CONTRIBUTING.md says."""

import sqlite3
from contextlib import closing

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracle import LOSSES, model_for, table, true_gap

from steepest.data.pieces import Pieces


class Query(Pieces):
    def __init__(self, path):
        self.path = path

    def map(self, task, threads=1):
        with closing(sqlite3.connect(self.path)) as database:
            frames = pd.read_sql("SELECT * FROM rows ORDER BY rowid", database, chunksize=150)
            for number, frame in enumerate(frames):
                yield task(number, frame)


@pytest.mark.parametrize("loss", LOSSES)
def test_rows_from_a_database(loss, tmp_path):
    X, y = table(loss)
    frame = pd.DataFrame(X, columns=list("abcd"))
    with closing(sqlite3.connect(tmp_path / "rows.db")) as database:
        frame.assign(target=y).to_sql("rows", database, index=False)
    model = model_for(loss).fit(Query(tmp_path / "rows.db"), "target")
    assert model.result_.converged
    assert true_gap(loss, model, X, y) < 1e-10
    assert_allclose(model.predict(frame), model_for(loss).fit(frame, y).predict(frame), rtol=1e-4)
