//! A symbol that we miss would reach the real libibverbs with our objects.

use std::collections::BTreeSet;

use verbsim_testkit::Sandbox;

/// The symbols that a newly linked program binds to, as `name@@version`.
fn public_symbols(library: &str) -> BTreeSet<String> {
    let listing = Sandbox::new().run("", &format!("nm -D --defined-only {library}"));
    let symbols = listing.success().stdout.split_whitespace();
    let public = symbols.filter(|word| word.contains("@@IBVERBS_1."));
    public.map(String::from).collect()
}

fn we_export_all_of(library: &str) {
    let (ours, theirs) = (public_symbols(r#""${LD_PRELOAD%%:*}""#), public_symbols(library));
    assert!(theirs.len() > 70, "{library} has only {theirs:?}");
    assert_eq!(theirs.difference(&ours).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn every_public_symbol_of_the_system_library() {
    we_export_all_of("$(cc -print-file-name=libibverbs.so.1)");
}

#[test]
#[ignore = "needs VERBSIM_TEST_CONDA"]
fn every_public_symbol_of_conda_forge() {
    we_export_all_of(&format!("{}/lib/libibverbs.so.1", super::conda().display()));
}

#[test]
fn pure_functions_agree_with_the_system_library() {
    let sandbox = Sandbox::new();
    sandbox.compile("verbs/pure", "");
    let theirs = sandbox.shell("pure");
    let ours = sandbox.run("", "pure");
    assert_eq!(ours.success().stdout, theirs.success().stdout_has("local length error").stdout);
}
