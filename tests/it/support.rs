//! What the tests share: the built files, compiling programs, and running them with a timeout.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::time::Duration;
use std::{env, fs, io, thread};

use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use tempfile::TempDir;

/// The built command.
pub const CLEARHEAP: &str = env!("CARGO_BIN_EXE_clearheap");
/// The built `libclearheap.so`.
pub const SHARED_LIBRARY: &str = concat!(env!("OUT_DIR"), "/libclearheap.so");
/// The built `libclearheap.a`.
pub const STATIC_LIBRARY: &str = concat!(env!("OUT_DIR"), "/libclearheap.a");

/// A user and group that own nothing.
pub const NOBODY: u32 = 65534;

const TMPDIR: &str = env!("CARGO_TARGET_TMPDIR");

/// Long enough that only a hang reaches it, however busy the machine.
const TIMEOUT: Duration = Duration::from_secs(120);

/// The command, with its cache in the target folder.
pub fn clearheap() -> Command {
    let mut command = Command::new(CLEARHEAP);
    command.env("XDG_CACHE_HOME", Path::new(TMPDIR).join("cache"));
    command
}

/// `clearheap run -- program`.
pub fn clearheap_run(program: impl AsRef<OsStr>) -> Command {
    let mut command = clearheap();
    command.args(["run", "--"]).arg(program);
    command
}

/// `program` with `libclearheap.so` preloaded.
pub fn preloaded(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    command.env("LD_PRELOAD", SHARED_LIBRARY);
    command
}

/// An empty folder that lasts as long as the value.
pub fn scratch() -> TempDir {
    TempDir::new_in(TMPDIR).unwrap()
}

/// Writes an executable file, and returns its path.
pub fn executable(folder: &Path, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
    // A descriptor open for writing here would leak into the children of other tests' threads,
    // and make the file busy for a moment. So a process of its own writes it.
    let path = folder.join(name);
    let mut install = Command::new("install");
    install.arg("/dev/stdin").arg(&path).run_with_input(contents.as_ref()).success();
    path
}

/// An empty folder with no symbolic link in its path, that every user can reach and read.
pub fn public_scratch() -> TempDir {
    let folder = TempDir::new_in(env::temp_dir().canonicalize().unwrap()).unwrap();
    set_mode(folder.path(), 0o755);
    folder
}

/// Changes a file's permission bits.
pub fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

/// The path of `tests/programs/NAME`.
pub fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs").join(name)
}

/// Compiles the C, C++ or Rust file `tests/programs/NAME`, with `flags` after it.
///
/// The result is shared by all tests that ask for the same. Each test process builds it anew,
/// so it is never older than a header or a library that it was built from.
pub fn compile(name: &str, flags: &[&str]) -> PathBuf {
    static BUILT: Mutex<BTreeMap<PathBuf, Arc<OnceLock<()>>>> = Mutex::new(BTreeMap::new());

    let source = source(name);
    let mut hasher = DefaultHasher::new();
    (name, flags).hash(&mut hasher);
    let folder = Path::new(TMPDIR).join(format!("programs/{:016x}", hasher.finish()));
    let program = folder.join(source.file_stem().unwrap());

    let built = BUILT.lock().unwrap().entry(program.clone()).or_default().clone();
    built.get_or_init(|| {
        let compiler = match name.rsplit('.').next() {
            Some("c") => "cc",
            Some("rs") => "rustc",
            _ => "c++",
        };
        let scratch = scratch();
        let fresh = scratch.path().join("program");
        Command::new(compiler).arg(&source).arg("-o").arg(&fresh).args(flags).run().success();
        // Another test process may be running the previous one.
        fs::create_dir_all(&folder).unwrap();
        fs::rename(fresh, &program).unwrap();
    });
    program
}

/// Asserts that `command`, which ends by running one of `link/fresh_byte.*`, runs it on clearheap.
#[track_caller]
pub fn assert_uses_clearheap(command: &mut Command) -> Finished {
    let finished = command.env("CLEARHEAP_PERTURB", "0x5a").run().success();
    assert_eq!(finished.stdout, "a5\n", "{finished}");
    finished
}

/// Whether `tool`, a name on `PATH` or an absolute path, is installed. If not, says that the test
/// is skipped; CI installs every tool, so there it fails instead.
#[must_use = "return from the test when the tool is missing"]
pub fn have(tool: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).any(|folder| folder.join(tool).exists()) || skip(tool)
}

/// Whether the tests run as root. If not, says that the test is skipped, in CI too.
#[must_use = "return from the test when it is not root"]
pub fn have_root() -> bool {
    geteuid().is_root() || say_skipped("root")
}

/// Says that the test is skipped for want of `what`, and returns false. Fails in CI.
pub fn skip(what: &str) -> bool {
    assert!(env::var_os("CI").is_none_or(|ci| ci != "true"), "this test needs {what}");
    say_skipped(what)
}

/// The same, for what CI too may lack.
pub fn say_skipped(what: &str) -> bool {
    let thread = thread::current();
    // The harness would capture `eprintln!`, and hide it when the test passes.
    let _ = writeln!(io::stderr(), "skipped {}: needs {what}", thread.name().unwrap_or("a test"));
    false
}

/// Runs a command to its end, and fails the test if it hangs.
pub trait Run {
    /// Runs it with `input` as its standard input.
    fn run_with_input(&mut self, input: &[u8]) -> Finished;

    /// Runs it with an empty standard input.
    #[track_caller]
    fn run(&mut self) -> Finished {
        self.run_with_input(b"")
    }
}

impl Run for Command {
    #[track_caller]
    fn run_with_input(&mut self, input: &[u8]) -> Finished {
        let command = format!("{self:?}");
        self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = match self.process_group(0).spawn() {
            Ok(child) => child,
            Err(error) => panic!("cannot start {command}: {error}"),
        };
        let group = Pid::from_child(&child);

        let (mut stdin, input) = (child.stdin.take().unwrap(), input.to_vec());
        thread::spawn(move || stdin.write_all(&input));
        let (sender, receiver) = mpsc::channel();
        thread::spawn(move || sender.send(child.wait_with_output().unwrap()));
        let Ok(output) = receiver.recv_timeout(TIMEOUT) else {
            kill_process_group(group, Signal::KILL).unwrap();
            panic!("{command} still ran after {TIMEOUT:?}");
        };
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let (stdout, stderr) = (text(&output.stdout), text(&output.stderr));
        Finished { command, status: output.status, stdout, stderr }
    }
}

/// What a command did. Its `Display` shows all of it, for the message of an assertion.
pub struct Finished {
    command: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Asserts that it exited with 0.
    #[track_caller]
    pub fn success(self) -> Self {
        self.code(0)
    }

    /// Asserts that it exited with `code`.
    #[track_caller]
    pub fn code(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code), "{self}");
        self
    }

    /// Asserts that its standard output contains `text`.
    #[track_caller]
    pub fn stdout_has(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "no {text:?} in the standard output of {self}");
        self
    }

    /// Asserts that its standard error contains `text`.
    #[track_caller]
    pub fn stderr_has(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} in the standard error of {self}");
        self
    }
}

impl fmt::Display for Finished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { command, status, stdout, stderr } = self;
        write!(f, "{command}\n{status}\n--- stdout\n{stdout}--- stderr\n{stderr}")
    }
}
