//! What a fabric is made from. Each field is both a flag and a key of the configuration file.

use serde::Deserialize;

#[derive(Clone, Debug, Default, PartialEq, clap::Args, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[command(next_help_heading = "Fabric options")]
pub struct Options {
    /// How many hosts there are [default: 2]
    #[arg(long, value_name = "N")]
    pub hosts: Option<u32>,
}
