"""From a problem to its solution: starts, refinement and restarts."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from protoclust._engine.jobs import Steps, run, run_together
from protoclust._engine.parameters import check_choice, check_integer, check_number
from protoclust._engine.threads import make_team
from protoclust.kmeans import columns, refinement, seeds, starts
from protoclust.kmeans.local import LocalProblem, pass_work
from protoclust.kmeans.problem import Problem, Solution

# Below this many multiply-adds a pass, threads do better with a fit each than sharing one.
SMALL_WORK = 20_000_000
_EFFORTS = 0.01, 1000  # the least and the most


class Plan(NamedTuple):
    """The checked parameters that say how to start, and how hard to search."""

    init: Any
    n_init: int
    refine: bool | str
    effort: float


def make_plan(
    init: Any, n_init: int | str, refine: bool | str, effort: float = 1, n_random: int = 10
) -> Plan:
    """`n_random` is the number of restarts that "auto" means for a random or callable start."""
    refine = check_choice("refine", refine, ("auto", True, False))
    if isinstance(init, str):
        check_choice("init", init, starts.NAMES)
    elif refine == "auto":
        refine = False
    if isinstance(n_init, str) and n_init == "auto":
        n_init = n_random if callable(init) or (isinstance(init, str) and init == "random") else 1
    n_init = check_integer("n_init", n_init, 1)
    if n_init > 1 and not (callable(init) or isinstance(init, str)):
        message = f"Explicit initial center position passed: one run, not n_init={n_init}."
        warnings.warn(message, RuntimeWarning, stacklevel=4)
        n_init = 1
    return Plan(init, n_init, refine, check_number("effort", effort, *_EFFORTS))


def solve(problem: Problem, plan: Plan, seed: int) -> Solution:
    """The best solution of the plan's restarts, which run side by side if they are small."""
    settings = problem.settings
    if plan.n_init == 1 or settings.verbose or not isinstance(problem, LocalProblem):
        return run(solve_in_turn(problem, plan, seed))
    work = pass_work(problem.X, settings.n_clusters)
    if work > SMALL_WORK or columns.may_compact(problem, plan.init):
        return run(solve_in_turn(problem, plan, seed))
    team = make_team(settings.n_jobs, 10 * work * plan.n_init)
    restarts = iter(_restarts(run(_fill_gaps(problem.on_team(team.alone()))), plan, seed))
    best = None
    while group := list(islice(restarts, 16 * team.size)):
        for solution in run_together(group, team):
            if isinstance(solution, Exception):
                raise solution
            best = refinement.better(best, solution)
    assert best is not None
    return best


def solve_in_turn(problem: Problem, plan: Plan, seed: int) -> Steps[Solution]:
    """The same solution as `solve`, one restart after the other."""
    if compacted := columns.compact(problem, plan.init):
        found = yield from solve_in_turn(
            compacted.problem, plan._replace(init=compacted.init), seed
        )
        centres = compacted.widen(found.centres)
        return found._replace(centres=centres, inertia=found.inertia + problem.blank_weight)
    best, problem = None, (yield from _fill_gaps(problem))
    for restart in _restarts(problem, plan, seed):
        best = refinement.better(best, (yield from restart))
    assert best is not None
    return best


def _fill_gaps(problem: Problem) -> Steps[Problem]:
    """A centre that starts on a row with gaps takes the features' observed means for them."""
    if not problem.has_gaps():
        return problem
    zeros = np.zeros(problem.n_features)
    unfilled = problem.with_fill(zeros)
    starts.check_usable(unfilled)
    means = (yield from unfilled.converge(zeros[None].astype(problem.dtype), 1)).centres[0]
    return problem.with_fill(means.astype(np.float64))


def _restarts(problem: Problem, plan: Plan, seed: int) -> Iterable[Steps[Solution]]:
    starts.check_usable(problem)
    state = check_random_state(seed) if callable(plan.init) else None
    return (
        _restart(problem, plan, seed + number * seeds.RESTART, state)
        for number in range(plan.n_init)
    )


def _restart(problem: Problem, plan: Plan, seed: int, state: Any) -> Steps[Solution]:
    start = refinement.Start(plan.init, state)
    refines = plan.refine and problem.settings.n_clusters > 1
    if refines and isinstance(plan.init, str):
        first = yield from refinement.bounded(problem, start, plan.effort / plan.n_init, seed)
    else:
        first = yield from refinement.plain(problem, start, seed)
    if refines and plan.refine is True:
        return (yield from refinement.thorough(problem, start, first, seed))
    return first
