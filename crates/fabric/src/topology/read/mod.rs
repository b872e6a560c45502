//! Reads the output of ibnetdiscover and ibsim's net files.

mod cursor;
mod draft;
mod error;
mod port_list;
mod records;
#[cfg(test)]
mod tests;
mod text;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

pub use error::{Cause, LoadError};

use self::draft::{Place, Refusal};
use self::port_list::PortList;
use self::records::Records;
use super::{Topology, hosts};

/// The most that is read for one topology, included files and all.
pub const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_TOTAL_PORTS: usize = 1 << 21;
const MAX_INCLUDE_DEPTH: usize = 8;
/// What an included file counts for at least, so that a tree of tiny includes ends soon.
const LEAST_FILE_BYTES: u64 = 4096;
const LINES_PER_REPORT: u32 = 4096;

impl Topology {
    /// Reads a file, and now and then tells `progress` how many bytes of how many are done.
    pub fn load(path: &Path, progress: &mut dyn FnMut(u64, u64)) -> Result<Self, LoadError> {
        let mut reader = Reader::new(progress);
        let bytes = reader.read(path).map_err(|cause| whole_file(path, cause))?;
        reader.finish(path, &bytes)
    }

    /// Reads what a file at `path` holds.
    #[cfg(test)]
    fn parse(path: &Path, bytes: &[u8]) -> Result<Self, LoadError> {
        Reader::new(&mut |_, _| {}).finish(path, bytes)
    }
}

fn whole_file(path: &Path, cause: Cause) -> LoadError {
    LoadError { file: path.to_owned(), line: None, cause }
}

struct Reader<'a> {
    records: Records,
    port_list: PortList,
    files: Vec<PathBuf>,
    allowance: u64,
    progress: &'a mut dyn FnMut(u64, u64),
}

impl<'a> Reader<'a> {
    fn new(progress: &'a mut dyn FnMut(u64, u64)) -> Self {
        let (records, port_list) = Default::default();
        Self { records, port_list, files: Vec::new(), allowance: MAX_FILE_BYTES, progress }
    }

    fn read(&mut self, path: &Path) -> Result<Vec<u8>, Cause> {
        let file = File::open(path).map_err(Cause::Io)?;
        let size = file.metadata().map_err(Cause::Io)?.len();
        if size > self.allowance {
            return Err(Cause::TooLarge);
        }
        // A pipe has no size to check beforehand.
        let mut bytes = Vec::with_capacity(size as usize);
        file.take(self.allowance + 1).read_to_end(&mut bytes).map_err(Cause::Io)?;
        let cost = LEAST_FILE_BYTES.max(bytes.len() as u64);
        self.allowance = self.allowance.checked_sub(cost).ok_or(Cause::TooLarge)?;
        Ok(bytes)
    }

    fn finish(mut self, path: &Path, bytes: &[u8]) -> Result<Topology, LoadError> {
        let text = text::decode(bytes).map_err(|cause| whole_file(path, cause))?;
        let outcome = self.file(path, &text, 0).and_then(|()| {
            // A session's log may hold both forms. The records say more.
            match self.records.draft.nodes.is_empty() {
                true => std::mem::take(&mut self.port_list).into_draft()?.finish(),
                false => std::mem::take(&mut self.records.draft).finish(),
            }
        });
        let mut topology = outcome.map_err(|(at, cause)| LoadError {
            file: self.files.swap_remove(at.file),
            line: Some(at.line),
            cause,
        })?;
        if topology.nodes.is_empty() {
            return Err(whole_file(path, Cause::NoNodes));
        }
        topology.hosts = hosts::group(&topology);
        Ok(topology)
    }

    fn file(&mut self, path: &Path, text: &str, depth: usize) -> Result<(), Refusal> {
        let file = self.files.len();
        self.files.push(path.to_owned());
        let mut done = 0;
        for (raw, line) in text::lines(text).zip(1..) {
            let at = Place { file, line };
            done += raw.len();
            if depth == 0 && line % LINES_PER_REPORT == 0 {
                (self.progress)(done as u64, text.len() as u64);
            }
            let cleaned = text::clean(raw);
            let outcome = match PortList::recognises(&cleaned) {
                true => self.port_list.line(&cleaned, at).map(|()| None),
                false => self.records.line(&cleaned, at),
            };
            match outcome {
                Ok(None) => {}
                Ok(Some(name)) => self.include(path, name, at, depth)?,
                Err(Cause::Expected(what)) if !raw.ends_with(['\n', '\r']) => {
                    return Err((at, Cause::CutOff(what)));
                }
                Err(cause) => return Err((at, cause)),
            }
        }
        Ok(())
    }

    /// Looks beside the including file first, and then where ibsim does: in the working directory.
    fn include(&mut self, from: &Path, name: &str, at: Place, depth: usize) -> Result<(), Refusal> {
        if depth == MAX_INCLUDE_DEPTH {
            return Err((at, Cause::IncludeDepth));
        }
        let beside = from.parent().map(|directory| directory.join(name));
        let path = beside.filter(|path| path.exists()).unwrap_or_else(|| name.into());
        let refusal = |cause| (at, Cause::Include(name.to_owned(), Box::new(cause)));
        let bytes = self.read(&path).map_err(refusal)?;
        self.file(&path, &text::decode(&bytes).map_err(refusal)?, depth + 1)
    }
}
