//! Checking faults as the flag or the configuration file is read, so that an error has its place.

use std::fmt;

use serde::{Deserialize, Deserializer, de};

pub fn parse(spec: &str) -> Result<String, verbsim_fault::SpecError> {
    verbsim_fault::parse(spec).map(|_| spec.into())
}

/// One description, or a list of them.
pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    from.deserialize_any(Specs)
}

struct Specs;

#[derive(Deserialize)]
#[serde(transparent)]
struct Item(#[serde(deserialize_with = "deserialize")] Vec<String>);

impl<'de> de::Visitor<'de> for Specs {
    type Value = Vec<String>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a fault such as \"drop=1%\", or a list of them")
    }

    fn visit_str<E: de::Error>(self, spec: &str) -> Result<Self::Value, E> {
        Ok(vec![parse(spec).map_err(|error| E::custom(format!("bad fault {error}")))?])
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let mut all = Vec::new();
        while let Some(Item(specs)) = list.next_element()? {
            all.extend(specs);
        }
        Ok(all)
    }
}
