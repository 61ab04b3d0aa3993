//! What valgrind's flags set, with valgrind's defaults.

use std::fs::File;
use std::io;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::path::PathBuf;

use clearheap_report::verdict::valgrind::{Destination, FilePattern, Format, LeakCheck};
use clearheap_report::verdict::{LeakKinds, Skip};
use clearheap_wire::check::{LeakKind, Options};

pub struct Settings {
    pub request: Request,
    pub other_tool: Option<String>,
    pub format: Format,
    pub log: Target,
    pub wants_xml: bool,
    pub xml: Option<Target>,
    pub suppressions: Vec<PathBuf>,
    pub shown: LeakKinds,
    pub failing: LeakKinds,
    pub leak_context: usize,
    pub shows_mismatches: bool,
    pub shows_start: bool,
    pub traces_children: bool,
    pub skip: Skip,
    /// 0 keeps the program's own.
    pub error_status: u8,
    pub stops: bool,
    pub stack_bytes: Option<u64>,
    pub quarantine_kib: u32,
    /// The flags that cannot be honoured: each one's name, and the line that says so.
    pub unmet: Vec<(String, String)>,
    /// Those that tune what clearheap does not have, and change no finding.
    pub needless: Vec<String>,
}

pub enum Request {
    Check,
    Help,
    Version,
}

/// Where output is to go.
pub enum Target {
    Descriptor(RawFd),
    Files(FilePattern),
    Socket(SocketAddr),
}

impl Default for Settings {
    fn default() -> Self {
        let lost = LeakKinds::of(&[LeakKind::DefinitelyLost, LeakKind::PossiblyLost]);
        Self {
            request: Request::Check,
            other_tool: None,
            format: Format { verbosity: 1, callers: 12, limits_errors: true, ..Format::default() },
            log: Target::Descriptor(libc::STDERR_FILENO),
            wants_xml: false,
            xml: None,
            suppressions: Vec::new(),
            shown: lost,
            failing: lost,
            leak_context: usize::MAX,
            shows_mismatches: true,
            shows_start: false,
            traces_children: false,
            skip: Skip::default(),
            error_status: 0,
            stops: false,
            stack_bytes: None,
            quarantine_kib: Options::default().quarantine_kib,
            unmet: Vec::new(),
            needless: Vec::new(),
        }
    }
}

impl Settings {
    /// Applies the rules between flags, once all are known.
    pub fn settle(&mut self) -> Result<(), &'static str> {
        if self.stops && self.error_status == 0 {
            return Err("--exit-on-first-error=yes needs --error-exitcode");
        }
        let format = &mut self.format;
        format.notes.extend(self.unmet.drain(..).map(|(_, line)| line));
        match (self.wants_xml, &self.xml) {
            (true, None) => return Err("--xml=yes needs --xml-fd, --xml-file or --xml-socket"),
            (true, Some(_)) => (format.leak_check, format.limits_errors) = (LeakCheck::Full, false),
            (false, Some(_)) => {
                self.xml = None;
                format.notes.push("Note: no XML is written without --xml=yes".into());
            }
            (false, None) => {}
        }
        if format.verbosity > 1 {
            format.lists_errors = true;
            format
                .notes
                .extend(self.needless.iter().map(|flag| format!("Note: {flag} is not needed")));
        }
        Ok(())
    }
}

impl Target {
    pub fn open(self) -> Result<Destination, String> {
        let stream = match self {
            Self::Files(pattern) => return Ok(Destination::Files(pattern)),
            Self::Socket(address) => TcpStream::connect(address)
                .map(OwnedFd::from)
                .map_err(|cause| format!("cannot connect to {address}: {cause}")),
            Self::Descriptor(number) => match duplicate(number) {
                // A negative number turns the output off, and so does a closed standard error.
                Err(_) if number < 0 || number == libc::STDERR_FILENO => {
                    File::create("/dev/null").map(OwnedFd::from)
                }
                result => result,
            }
            .map_err(|cause| format!("cannot write to descriptor {number}: {cause}")),
        };
        Ok(Destination::Stream(stream?.into()))
    }
}

fn duplicate(number: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: the call takes any number, and a descriptor that it returns is new.
    unsafe {
        match libc::fcntl(number, libc::F_DUPFD_CLOEXEC, libc::STDERR_FILENO + 1) {
            -1 => Err(io::Error::last_os_error()),
            copy => Ok(OwnedFd::from_raw_fd(copy)),
        }
    }
}
