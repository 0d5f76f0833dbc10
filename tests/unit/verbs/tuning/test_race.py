"""The race finds a real gain quickly, and takes no noise for one."""

from random import Random

import pytest

from sparkform.verbs.tuning.host.race import Race, winner

# The declared settings and ten others, each also with one further setting.
BASES = [*range(11), *range(11)]
MIXED = [1, 0.6, 1.3, 1.7, 1.5, 0.8, 1.1, 1.62, 0.95, 1.2, 0.7]


def raced(truth, seed, is_full=False, turns_allowed=10**6, noise=0.03, drift=0.004):
    """Each round has other prompts, and the machine slows as it goes."""
    chance, turns = Random(seed), []

    def measure(index, number):
        turns.append(index)
        speed = truth[index % len(truth)] * (1 + number % 3) * (1 - drift) ** len(turns)
        return speed * chance.lognormvariate(0, noise)

    race = Race(BASES, measure, lambda: len(turns) / turns_allowed)
    race.run_all() if is_full else race.run()
    return winner(race.speeds, BASES, is_full), turns


def test_its_pick_is_near_the_best_in_a_third_of_the_turns():
    whole = len(raced(MIXED, 0, is_full=True)[1])
    results = [raced(MIXED, seed) for seed in range(200)]
    assert all(MIXED[pick % 11] >= 0.95 * max(MIXED) for pick, _ in results)
    assert max(len(turns) for _, turns in results) <= whole / 3


def test_noise_does_not_keep_the_race_from_ending_soon():
    turns = sorted(len(raced(MIXED, seed, noise=0.15)[1]) for seed in range(200))
    assert turns[180] <= len(raced(MIXED, 0, is_full=True)[1]) / 3


@pytest.mark.parametrize("noise", [0.01, 0.05, 0.15])
def test_equal_candidates_seldom_give_a_winner(noise):
    picks = [raced([1], seed, noise=noise)[0] for seed in range(200)]
    assert sum(pick is not None for pick in picks) <= (0 if noise < 0.02 else 14)


@pytest.mark.parametrize("is_full", [False, True])
@pytest.mark.parametrize(("added", "least", "most"), [(1, 0, 6), (1.3, 190, 200)])
def test_a_further_setting_is_picked_only_for_a_gain_of_its_own(added, least, most, is_full):
    truth = [*MIXED, *(added * speed for speed in MIXED)]
    picks = [raced(truth, seed, is_full)[0] for seed in range(200)]
    assert least <= sum(pick > 10 for pick in picks) <= most


def test_one_that_fails_is_dropped_and_nothing_is_compared_with_a_failure():
    pick, turns = raced([1, 0, *MIXED[2:]], 0)
    assert pick % 11 == 3 and turns.count(1) == 1
    assert raced([0, *MIXED[1:]], 0) == (None, [0])


def test_a_short_time_still_leaves_room_for_the_finals():
    pick, turns = raced(MIXED, 0, turns_allowed=25)
    assert len(turns) <= 25 and pick is not None
