from pathlib import Path

import numpy as np

import fastensemble
import fastensemble_kernels
from fastensemble_kernels import jit


def test_warmup_reaches_every_kernel_that_a_fit_or_a_prediction_uses(monkeypatch):
    X = np.random.default_rng(0).normal(size=(200, 3))
    fastensemble.GradientBoostingRegressor(n_estimators=2, loss="huber").fit(X, X[:, 0]).predict(X[:1])
    fastensemble.ExtraTreesClassifier(2).fit(X, np.arange(200) % 3).shap_values(X)
    used = {kernel for kernel in jit._declared if "compiled" in vars(kernel)}
    used = {kernel for kernel in used if kernel.function.__module__.startswith("fastensemble_kernels")}
    listed = {make(*variant) for make, arguments in jit._families for variant in arguments}
    assert {kernel for kernel in used if kernel.function.__closure__} <= listed

    reached = set()
    monkeypatch.setattr(jit.Kernel, "compiled", property(reached.add))
    fastensemble.warmup()
    assert used | listed <= reached
    sources = Path(fastensemble_kernels.__file__).parent.rglob("*.py")
    n_declarations = sum(source.read_text().count("@kernel\n") for source in sources)
    assert len({kernel.function.__code__ for kernel in reached}) >= n_declarations
