//! Keeping watch: scanning when a trap, an event, a signal or the clock says to.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::fs::{FlockOperation, fcntl_lock};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;
use verbsim_device::{EventKind, Subject};
use verbsim_ipc::{Connection, Service};

use super::schedule::{Schedule, Work};
use super::traps::Traps;
use super::{Observer, Settings};
use crate::poll::readable;
use crate::verbs::Adapter;
use crate::{Error, Port};

/// How long to wait before trying again when the administrator or the device has failed.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Periods {
    pub rescan: Option<Duration>,
    /// After a login has failed.
    pub retry: Option<Duration>,
}

struct Daemon<'a> {
    settings: &'a Settings,
    periods: Periods,
    observer: &'a mut dyn Observer,
    signals: SignalDelivery<UnixStream, SignalOnly>,
    /// Readable once the fabric has ended.
    fabric: Connection,
    /// So that one lasting fault is told once.
    last_warning: Option<String>,
}

/// Returns on SIGINT or SIGTERM, or when the fabric ends.
pub fn watch(
    settings: &Settings,
    periods: Periods,
    observer: &mut dyn Observer,
) -> Result<(), Error> {
    let _lock = lock(&settings.port)?;
    let (read, write) = UnixStream::pair()?;
    let signals = SignalDelivery::with_pipe(read, write, SignalOnly, [SIGHUP, SIGINT, SIGTERM])?;
    let fabric = Connection::open(Service::Srp)?;
    let mut daemon = Daemon { settings, periods, observer, signals, fabric, last_warning: None };
    while let Err(error) = daemon.run() {
        let ready =
            readable(&[daemon.fabric.as_fd(), daemon.signals.get_read().as_fd()], Some(GRACE))?;
        if ready[0] || daemon.signals.pending().any(|signal| signal != SIGHUP) {
            break;
        }
        daemon.warn(format!("{error}; starting again"));
    }
    Ok(())
}

/// The lock is srp_daemon's, so that the two keep each other out as well.
fn lock(port: &Port) -> Result<File, Error> {
    let file = File::create(format!("/run/srp_daemon_{}_{}", port.device, port.number))?;
    let locked = fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive);
    locked.map(|()| file).map_err(|_| Error::AlreadyWatched(port.to_string()))
}

impl Daemon<'_> {
    fn warn(&mut self, message: String) {
        if self.last_warning.as_ref() != Some(&message) {
            self.observer.warning(self.last_warning.insert(message));
        }
    }

    /// One life of the device's objects. After an error, all are made again.
    fn run(&mut self) -> Result<(), Error> {
        let adapter = Adapter::open(self.settings.port.reference().device)?;
        let mut traps = Traps::open(&adapter, self.settings)?;
        let mut schedule = Schedule::default();
        schedule.rescan_by(Instant::now());
        loop {
            for signal in self.signals.pending() {
                if signal != SIGHUP {
                    // If the administrator is gone, so are its subscriptions.
                    let _ = traps.unsubscribe(self.settings);
                    return Ok(());
                }
                schedule.rescan_by(Instant::now());
            }
            while let Some(event) = adapter.event()? {
                match event.kind {
                    EventKind::DeviceFatal | EventKind::CqError | EventKind::QpFatal => {
                        return Err(Error::DeviceFailed);
                    }
                    EventKind::PortError => {}
                    _ if event.subject == Subject::Port(self.settings.port.number) => {
                        schedule.rescan_by(Instant::now());
                    }
                    _ => {}
                }
            }
            traps.named.drain(..).for_each(|port| schedule.probe_by(Instant::now(), port));
            if let Some(work) = schedule.take(Instant::now()) {
                if let Err(error) = self.perform(work, &mut traps, &mut schedule) {
                    self.warn(error.to_string());
                    schedule.rescan_by(Instant::now() + GRACE);
                }
                traps.wait(&[], Some(Duration::ZERO))?;
            } else {
                let fds = [self.signals.get_read().as_fd(), adapter.as_fd()];
                traps.wait(&fds, schedule.time_left(Instant::now()))?;
            }
        }
    }

    fn perform(
        &mut self,
        work: Work,
        traps: &mut Traps,
        schedule: &mut Schedule,
    ) -> Result<(), Error> {
        let failed = match work {
            Work::Everything => {
                self.observer.detail("subscribing, and scanning every port");
                // A subnet can be scanned even if its administrator takes no subscriptions.
                match traps.subscribe(self.settings) {
                    Err(error @ Error::AdministratorRefused(_)) => {
                        self.observer.warning(&error.to_string())
                    }
                    other => other?,
                }
                let failed = self.settings.scan(None, self.observer)?;
                self.periods.rescan.inspect(|period| schedule.rescan_by(Instant::now() + *period));
                failed
            }
            Work::Only(ports) => {
                self.observer.detail(&format!("probing {} port(s)", ports.len()));
                self.settings.scan(Some(&ports), self.observer)?
            }
        };
        self.last_warning = None;
        if let Some(delay) = self.periods.retry {
            failed.into_iter().for_each(|port| schedule.probe_by(Instant::now() + delay, port));
        }
        Ok(())
    }
}
