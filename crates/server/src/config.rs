//! Reading a TOML file as people save them, with errors that point at the line.

use std::fmt::Display;
use std::path::Path;

use serde::de::DeserializeOwned;
use verbsim_ipc::text;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

impl ConfigError {
    pub(crate) fn new(path: &Path, cause: impl Display) -> Self {
        Self(format!("{}: {cause}", path.display()))
    }
}

pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T, ConfigError> {
    let text = text::read_toml(path).map_err(|error| ConfigError::new(path, error))?;
    toml::from_str(&text).map_err(|error| {
        let cause = error.message().trim().replace('\n', "; ");
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        ConfigError(format!("{}:{}: {cause}", path.display(), before.matches('\n').count() + 1))
    })
}
