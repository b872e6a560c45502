//! Builds `verbsim-preload` as a static library, and links that into a shared object.
//!
//! Stable cargo cannot depend on another crate's artifact, so this runs a second cargo. rustc cannot
//! give symbols versions, so the C compiler does the link.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let library = out.join("libverbsim.so");
    println!("cargo::rerun-if-changed=build.rs");
    if cfg!(clippy) || env::var_os("DOCS_RS").is_some() {
        return Ok(fs::write(library, [])?);
    }
    let source = PathBuf::from(env::var("DEP_VERBSIM_PRELOAD_SOURCE")?);
    // OUT_DIR is <profile>/build/<crate>-<hash>/out. All hashes share one inner build.
    let project = out.ancestors().nth(3).unwrap_or(&out).join("verbsim-preload");
    write_project(&project, &source)?;
    let archive = compile(&project, &source)?;
    watch_sources(&archive, &project)?;
    link(&archive, &source.join("exports.map"), &library)
}

fn write_project(project: &Path, source: &Path) -> Result<()> {
    let manifest = format!(
        r#"[workspace]

[package]
name = "verbsim-static"
edition = "2024"
rust-version = "{rust}"

[lib]
path = "lib.rs"
crate-type = ["staticlib"]

[dependencies]
verbsim-preload = {{ path = {source:?} }}

[profile.dev]
opt-level = 1
debug = false

[profile.release]
lto = true
codegen-units = 1

[patch.crates-io]
{patches}"#,
        rust = env::var("CARGO_PKG_RUST_VERSION")?,
        patches = unpacked_siblings(source)?,
    );
    fs::create_dir_all(project)?;
    write_if_changed(&project.join("Cargo.toml"), &manifest)?;
    write_if_changed(&project.join("lib.rs"), "extern crate verbsim_preload;\n")?;
    if let Some(lock) = source.ancestors().map(|dir| dir.join("Cargo.lock")).find(|at| at.exists())
    {
        fs::write(project.join("Cargo.lock"), fs::read(lock)?)?;
    }
    Ok(())
}

/// Packaged crates name each other by version alone. Cargo has unpacked them side by side, and the
/// inner build must use those copies, wherever they came from.
fn unpacked_siblings(source: &Path) -> Result<String> {
    let suffix = format!("-{}", env::var("CARGO_PKG_VERSION")?);
    let mut patches = Vec::new();
    for entry in fs::read_dir(source.parent().unwrap_or(source))? {
        let path = entry?.path();
        let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        let name = name.strip_suffix(&suffix).unwrap_or(name);
        if name.starts_with("verbsim-") && !name.contains('.') && path.join("Cargo.toml").exists() {
            patches.push(format!("{name} = {{ path = {path:?} }}\n"));
        }
    }
    patches.sort();
    Ok(patches.concat())
}

fn write_if_changed(path: &Path, text: &str) -> Result<()> {
    if !fs::read_to_string(path).is_ok_and(|old| old == text) {
        fs::write(path, text)?;
    }
    Ok(())
}

fn compile(project: &Path, source: &Path) -> Result<PathBuf> {
    let (target, profile) = (env::var("TARGET")?, env::var("PROFILE")?);
    let program = env::var("CARGO")?;
    let cargo = |subcommand: &str| {
        let mut cargo = Command::new(&program);
        cargo.current_dir(source).args([subcommand, "--target", &target, "--manifest-path"]);
        cargo.arg(project.join("Cargo.toml")).env_remove("RUSTC_WORKSPACE_WRAPPER");
        cargo.env("CARGO_TARGET_DIR", project).env("CARGO_BUILD_BUILD_DIR", project);
        cargo
    };
    let mut build = cargo("build");
    // The outer build has usually downloaded everything already.
    if cargo("fetch").arg("--offline").output()?.status.success() {
        build.arg("--offline");
    }
    run(build.args((profile == "release").then_some("--release")))?;
    Ok(project.join(target).join(profile).join("libverbsim_static.a"))
}

/// Passes on the inner build's list of source files, which is a rule for `make`.
fn watch_sources(archive: &Path, project: &Path) -> Result<()> {
    let rule = fs::read_to_string(archive.with_extension("d"))?.replace("\\ ", "\0");
    for file in rule.split_whitespace().skip(1).map(|file| file.replace('\0', " ")) {
        if !Path::new(&file).starts_with(project) {
            println!("cargo::rerun-if-changed={file}");
        }
    }
    Ok(())
}

fn link(archive: &Path, versions: &Path, library: &Path) -> Result<()> {
    println!("cargo::rerun-if-changed={}", versions.display());
    let mut cc = Command::new(env::var_os("RUSTC_LINKER").unwrap_or_else(|| "cc".into()));
    cc.args(["-shared", "-o"]).arg(library);
    cc.arg("-Wl,--whole-archive").arg(archive).arg("-Wl,--no-whole-archive");
    cc.args(["-Xlinker", "--version-script", "-Xlinker"]).arg(versions);
    cc.arg("-Wl,-soname,libverbsim.so,--gc-sections,--strip-debug,-Bsymbolic-functions");
    cc.arg("-Wl,-z,defs,-z,nodelete,-z,noexecstack,--as-needed");
    run(cc.args(["-lpthread", "-ldl", "-lm", "-lrt"]))
}

fn run(command: &mut Command) -> Result<()> {
    match command.status() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(format!("{command:?} ended with {status}").into()),
        Err(error) => Err(format!("cannot run {:?}: {error}", command.get_program()).into()),
    }
}
