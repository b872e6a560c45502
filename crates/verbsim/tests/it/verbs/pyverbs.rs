//! rdma-core's own test suite, from Debian's python3-pyverbs.

use std::collections::BTreeSet;

use verbsim_testkit::Sandbox;

const RUNNER: &str = include_str!("../../pyverbs/run.py");
const EXPECTED_SKIPS: &str = include_str!("../../pyverbs/expected-skips.tsv");
/// The tests that are not specific to a vendor.
const TESTS: usize = 170;

/// Returns how many tests passed.
fn suite(link: &str) -> usize {
    let sandbox = Sandbox::new().timeout(240);
    let outcome = sandbox.write("run.py", RUNNER).run(&format!("--link {link}"), "python3 run.py");
    outcome.success().stderr_lacks("panicked").moved(1 << 20);
    let results = sandbox.read("results.tsv");
    assert_eq!(results.lines().count(), TESTS, "{outcome}");

    let skipped: BTreeSet<_> = results.lines().filter_map(|l| l.strip_prefix("skip\t")).collect();
    let expected: BTreeSet<_> = EXPECTED_SKIPS
        .lines()
        .filter_map(|line| line.split_once('\t'))
        .filter(|(links, _)| links.split(',').any(|name| name == link))
        .map(|(_, rest)| rest.split('\t').next().unwrap())
        .collect();
    let unexpected: Vec<_> = skipped.difference(&expected).collect();
    assert!(unexpected.is_empty(), "new skips: {unexpected:#?}\n{outcome}");
    TESTS - skipped.len()
}

#[test]
fn on_infiniband() {
    assert!(suite("ib") >= 135);
}

#[test]
fn on_roce() {
    assert!(suite("roce") >= 135);
}
