"""From a problem to its solution: starts, refinement and restarts."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from sklearn.utils import check_random_state

from protoclust._engine import isa
from protoclust._engine.parameters import check_choice, check_integer
from protoclust._engine.validation import FloatArray
from protoclust.kmeans import starts
from protoclust.kmeans.problem import Problem, Solution

K = dict(spare=5, per=8, base=40, work=3e7, ratio=4, most=600, pat=12, tpat=60, first=20)


@dataclass(frozen=True)
class Plan:
    """The checked parameters that say how to start, and how hard to search."""

    init: Any
    n_init: int
    refine: bool | str


def make_plan(init: Any, n_init: int | str, refine: bool | str) -> Plan:
    check_choice("refine", refine, ("auto", True, False))
    if isinstance(init, str):
        check_choice("init", init, starts.NAMES)
    elif refine == "auto":
        refine = False
    if isinstance(n_init, str) and n_init == "auto":
        n_init = 10 if callable(init) or (isinstance(init, str) and init == "random") else 1
    n_init = check_integer("n_init", n_init, 1)
    return Plan(init, n_init if callable(init) or isinstance(init, str) else 1, refine)


def solve(problem: Problem, plan: Plan, seed: int) -> Solution:
    """The best solution of the plan's restarts; the first of equals."""
    state = check_random_state(seed) if callable(plan.init) else None
    solutions = (
        problem.converge(_start(problem, plan, seed + (restart << 32), state))
        for restart in range(plan.n_init)
    )
    return min(solutions, key=lambda solution: solution.inertia)


def _start(problem: Problem, plan: Plan, seed: int, state: Any) -> FloatArray:
    init, sample = plan.init, problem
    if callable(init):
        init = init(problem.X, problem.settings.n_clusters, random_state=state)
    if not isinstance(init, str):
        start = starts.given(problem, init)
    else:
        if init != "random" or plan.refine == "auto":
            sample = starts.summarize(problem, seed)
        start = starts.random_rows(problem, seed) if init == "random" else sample.seed(seed)
    if not plan.refine or len(start) == 1:
        return start
    if plan.refine is True:
        sample = problem
    elif sample is not problem:
        sample = sample.with_settings(max_iter=min(problem.settings.max_iter, K["first"]))
    n_spare = min(max(K["spare"], len(start) // 20), len(start) // 2 + 1)
    return sample.breathe(start, n_spare, _effort(problem, sample, plan), seed + 2**62)


def _effort(problem: Problem, sample: Problem, plan: Plan) -> isa.kernels.Effort:
    per_breath = min(K["per"], problem.settings.max_iter)
    work = sample.n_rows * (problem.settings.n_clusters + 16) * (problem.n_features + 8)
    if plan.refine is True:
        return {"iterations": 2**62, "per_breath": per_breath, "patience": K["tpat"]}
    iterations = min(
        K["base"] + K["work"] / work + K["ratio"] * problem.n_rows / sample.n_rows, K["most"]
    )
    return {
        "iterations": int(iterations / plan.n_init),
        "per_breath": per_breath,
        "patience": K["pat"],
    }
