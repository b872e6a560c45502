//! A login's directory in `/sys/class/scsi_host`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use verbsim_ipc::srp::{Host, Login};
use verbsim_wire::Gid;

const CLASS: &str = "sys/class/scsi_host";

/// The directory appears whole, so that a daemon never reads half of one.
pub(super) fn create(root: &Path, host: &Host, login: &Login, source: Gid) -> io::Result<()> {
    let gid = |gid: Gid| {
        std::net::Ipv6Addr::from(gid.0).segments().map(|group| format!("{group:04x}")).join(":")
    };
    let target = &host.target;
    let attributes = [
        ("proc_name", "ib_srp".into()),
        ("state", "running".into()),
        ("id_ext", format!("{:#018x}", target.id_ext)),
        ("ioc_guid", target.ioc_guid.to_string()),
        ("service_id", format!("{:#018x}", target.service_id)),
        ("pkey", target.pkey.to_string()),
        ("sgid", gid(source)),
        ("dgid", gid(target.dgid)),
        ("orig_dgid", gid(target.dgid)),
        ("local_ib_device", host.device.clone()),
        ("local_ib_port", host.port.to_string()),
        ("ch_count", "1".into()),
        ("comp_vector", login.comp_vector.to_string()),
        ("tl_retry_count", login.tl_retry_count.to_string()),
        ("cmd_sg_entries", login.cmd_sg_entries.to_string()),
        ("allow_ext_sg", login.allow_ext_sg.to_string()),
        ("sg_tablesize", login.sg_tablesize.to_string()),
        ("can_queue", login.queue_size.to_string()),
        ("cmd_per_lun", login.max_cmd_per_lun.min(login.queue_size).to_string()),
    ];
    fs::create_dir_all(aside(root))?;
    for (name, value) in attributes {
        fs::write(aside(root).join(name), value + "\n")?;
    }
    fs::create_dir_all(root.join(CLASS))?;
    fs::rename(aside(root), directory(root, host))
}

pub(super) fn remove(root: &Path, host: &Host) {
    let _ = fs::rename(directory(root, host), aside(root));
    let _ = fs::remove_dir_all(aside(root));
}

fn directory(root: &Path, host: &Host) -> PathBuf {
    root.join(CLASS).join(format!("host{}", host.number))
}

/// Outside what programs see.
fn aside(root: &Path) -> PathBuf {
    root.join("scsi_host")
}
