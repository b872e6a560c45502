//! What a target process serves: the flags of one target, or a file of many.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, de};
use verbsim_ipc::srp::hexadecimal;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct TargetConfig {
    pub disk: PathBuf,
    #[serde(default, deserialize_with = "hex")]
    pub id_ext: Option<u64>,
    #[serde(default, deserialize_with = "hex")]
    pub ioc_guid: Option<u64>,
    #[serde(default, deserialize_with = "hex")]
    pub io_class: Option<u64>,
    #[serde(default)]
    pub read_only: bool,
    pub slot: Option<u8>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    target: Vec<TargetConfig>,
}

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("{}: {}", .0.display(), .1)]
    Io(PathBuf, io::Error),
    #[error("{}, line {}: {}", .0.display(), .1, .2)]
    Syntax(PathBuf, usize, String),
    #[error("{}: the file has no [[target]]", .0.display())]
    Empty(PathBuf),
}

impl TargetConfig {
    /// A relative path to a disk starts from the file's directory.
    pub fn load(path: &Path) -> Result<Vec<Self>, ConfigError> {
        let text = verbsim_ipc::text::read_toml(path)
            .map_err(|error| ConfigError::Io(path.into(), error))?;
        let File { target: mut targets } = toml::from_str(&text).map_err(|error| {
            let before = text.as_bytes().iter().take(error.span().map_or(0, |span| span.start));
            let line = before.filter(|byte| **byte == b'\n').count() + 1;
            let cause = match error.message() {
                wrong if wrong.ends_with("expected a sequence") => {
                    "each target begins with [[target]]"
                }
                other => other,
            };
            ConfigError::Syntax(path.into(), line, cause.into())
        })?;
        if targets.is_empty() {
            return Err(ConfigError::Empty(path.into()));
        }
        for target in &mut targets {
            target.disk = path.parent().unwrap_or(path).join(&target.disk);
        }
        Ok(targets)
    }
}

/// Only a string will do: the integer 10 could be meant as ten or as sixteen.
fn hex<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    let text = String::deserialize(deserializer)
        .map_err(|_| de::Error::custom("expected hexadecimal digits in quotes"))?;
    hexadecimal("the value", &text, 16).map(|value| Some(value as u64)).map_err(de::Error::custom)
}
