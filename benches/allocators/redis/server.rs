//! A redis-server of the benchmark's own, on a Unix socket.

use std::fs::File;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use procfs::WithCurrentSystemInfo;
use procfs::process::Process;

use crate::workload::{debian_program, output_of};

const START_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Server {
    process: Child,
    socket: PathBuf,
}

impl Server {
    pub fn start(mut command: Command, socket: PathBuf) -> Result<Self> {
        command.args(["--port", "0", "--save", "", "--enable-debug-command", "yes"]);
        command.arg("--unixsocket").arg(&socket).stdout(Stdio::null());
        let mut server = Self { process: command.spawn()?, socket };
        let start = Instant::now();
        while UnixStream::connect(&server.socket).is_err() {
            if let Some(status) = server.process.try_wait()? {
                bail!("redis-server ended with {status}");
            }
            ensure!(start.elapsed() < START_TIMEOUT, "redis-server did not open its socket");
            thread::sleep(Duration::from_millis(5));
        }
        Ok(server)
    }

    fn client(&self) -> Result<Command> {
        let mut client = Command::new(debian_program("redis-cli", "redis-tools")?);
        client.arg("-e").arg("-s").arg(&self.socket);
        Ok(client)
    }

    /// Pipelined, so that the time is the server's and not that of round trips.
    pub fn send(&self, commands: &Path) -> Result<()> {
        output_of(self.client()?.arg("--pipe").stdin(File::open(commands)?)).map(drop)
    }

    pub fn rss_mib(&self) -> Result<f64> {
        let stat = Process::new(self.process.id().try_into()?)?.stat()?;
        Ok(stat.rss_bytes().get() as f64 / f64::from(1 << 20))
    }

    /// A hash of all keys and values.
    pub fn digest(&self) -> Result<String> {
        output_of(self.client()?.args(["debug", "digest"]))
    }

    pub fn stop(mut self) -> Result<()> {
        output_of(self.client()?.arg("shutdown"))?;
        let status = self.process.wait()?;
        ensure!(status.success(), "redis-server ended with {status}");
        Ok(())
    }
}

impl Drop for Server {
    /// Leaves no server behind a failed run. After `stop` there is nothing to kill.
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
