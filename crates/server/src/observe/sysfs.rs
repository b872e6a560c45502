//! Keeps each node's sysfs tree on disk, from the first time that a process wants it.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::Path;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use verbsim_fabric::topology::PortId;
use verbsim_inspect::sysfs::{self, Entry, Tree};
use verbsim_inspect::view::{Device, Node};
use verbsim_ipc::Frame;
use verbsim_ipc::sysfs::{Refresh, root};

use crate::{Caller, Server};

/// How often a tree is refreshed for programs that bypass libc.
const PERIOD: Duration = Duration::from_millis(250);

pub(super) type Trees = FxHashMap<usize, Written>;

/// What is on disk for one node.
#[derive(Default)]
pub(super) struct Written {
    devices: Option<Vec<Device>>,
    attributes: Tree,
    counters: Tree,
    watched: bool,
    warned: bool,
}

impl Server {
    pub(crate) fn sysfs_request(&mut self, caller: Caller, frame: Frame) -> io::Result<()> {
        let Refresh { path } = frame.decode()?;
        let counters = ["counters", "/cm_", "proto_stats"].iter().any(|it| path.contains(it));
        if let Err(error) = self.refresh_sysfs(caller.node, counters) {
            let written = self.observer.trees.entry(caller.node).or_default();
            if !std::mem::replace(&mut written.warned, true) {
                crate::observe::warn(format_args!("{error}"));
            }
        }
        self.send(caller.id, &(), &[]);
        Ok(())
    }

    pub(super) fn watch_sysfs(&mut self, node: usize) -> io::Result<()> {
        self.refresh_sysfs(node, true)?;
        if !std::mem::replace(&mut self.observer.trees.entry(node).or_default().watched, true) {
            self.reactor.at(Instant::now() + PERIOD, Self::sysfs_due, node as u64);
        }
        Ok(())
    }

    /// Programs read P_Key files without asking for a refresh.
    pub(crate) fn refresh_pkeys(&mut self, port: PortId) {
        let node = self.nodes.by_port(port).map(|interface| interface.node);
        if let Some(node) = node.filter(|node| self.observer.trees.contains_key(node)) {
            let _ = self.refresh_sysfs(node, false);
        }
    }

    fn sysfs_due(&mut self, node: u64) {
        let _ = self.refresh_sysfs(node as usize, true);
        self.reactor.at(Instant::now() + PERIOD, Self::sysfs_due, node);
    }

    fn refresh_sysfs(&mut self, node: usize, counters: bool) -> io::Result<()> {
        let root = root(&self.directory, self.nodes.name(node));
        let mut written = self.observer.trees.remove(&node).unwrap_or_default();
        let counters = counters || written.devices.is_none();
        if counters {
            self.fold_traffic();
        }
        let result = written.refresh(&root, &self.view(node), counters);
        self.observer.trees.insert(node, written);
        result.map_err(|error| {
            io::Error::new(error.kind(), format!("cannot write the sysfs tree {root:?}: {error}"))
        })
    }
}

impl Written {
    fn refresh(&mut self, root: &Path, node: &impl Node, counters: bool) -> io::Result<()> {
        let devices = node.devices();
        if counters {
            update(root, &mut self.counters, sysfs::counters(&devices, node))?;
        }
        if self.devices.as_ref() != Some(&devices) {
            update(root, &mut self.attributes, sysfs::attributes(&devices))?;
            self.devices = Some(devices);
        }
        Ok(())
    }
}

/// Changes the files under `root` from `written` to `wanted`.
fn update(root: &Path, written: &mut Tree, wanted: Tree) -> io::Result<()> {
    for path in written.0.keys().filter(|path| !wanted.0.contains_key(*path)) {
        let _ = fs::remove_file(root.join(path));
    }
    for (path, entry) in &wanted.0 {
        let (old, path) = (written.0.get(path), root.join(path));
        match (old, entry) {
            (Some(old), _) if old == entry => {}
            (Some(_), Entry::File(content)) => {
                // A reader sees the old value or the new, never a mixture.
                let scratch = root.join("scratch");
                write_attribute(&scratch, content)?;
                fs::rename(scratch, path)?;
            }
            _ => create(&path, entry).or_else(|_| {
                fs::create_dir_all(path.parent().unwrap_or(root))?;
                let _ = fs::remove_file(&path);
                create(&path, entry)
            })?,
        }
    }
    *written = wanted;
    Ok(())
}

fn create(path: &Path, entry: &Entry) -> io::Result<()> {
    match entry {
        Entry::Directory => fs::create_dir_all(path),
        Entry::File(content) if content.is_empty() => fs::write(path, content),
        Entry::File(content) => write_attribute(path, content),
        Entry::Link(target) => symlink(target, path),
    }
}

fn write_attribute(path: &Path, content: &str) -> io::Result<()> {
    let mut file =
        fs::File::options().write(true).create(true).truncate(true).mode(0o444).open(path)?;
    file.write_all(content.as_bytes())
}
