//! The first seeds. `tests/extended/simulation` runs a million.

use verbsim_chaos::{Liberties, Liberty};
use verbsim_sim::{Census, Simulator};

fn run(seeds: impl Iterator<Item = u64>) -> Census {
    let mut simulator = Simulator::new().unwrap();
    for seed in seeds {
        simulator.run(seed).unwrap_or_else(|failure| panic!("{failure}"));
    }
    simulator.census
}

#[test]
fn the_first_seeds_pass_and_meet_every_trouble() {
    let census = run(0..1000);
    let kinds = [
        "SEND",
        "SEND with immediate",
        "SEND with invalidate",
        "RDMA WRITE",
        "RDMA WRITE with immediate",
        "RDMA READ",
        "compare and swap",
        "fetch and add",
        "atomic WRITE",
        "bind window",
        "local invalidate",
        "SUCCESS",
        "WR_FLUSH_ERR",
        "RETRY_EXC_ERR",
        "REM_ACCESS_ERR",
        "comparisons of paths",
        "deaths",
        "deregistrations",
        "destructions",
        "direct copies",
        "doubled packets",
        "full rings",
        "lost packets",
        "reconnections",
        "shortages",
        "stops",
        "stops in a copy",
    ];
    // Without a fork, or a processor's store between an atomic's two halves, two leave no mark.
    let liberties =
        Liberties::ALL.iter().filter(|it| ![Liberty::Dontfork, Liberty::Atomics].contains(it));
    for kind in kinds.into_iter().chain(liberties.map(Liberty::name)) {
        assert!(census.get(kind).is_some_and(|&times| times > 0), "no {kind} in {census:?}");
    }
}

#[test]
fn a_receiver_that_dies_just_after_a_shortage_fails_no_delivered_message() {
    run([356_744, 432_566].into_iter());
}

#[test]
fn a_seed_gives_the_same_run_whatever_ran_before() {
    assert_eq!(run(0..40), run((0..40).rev()));
}
