//! Whether the kernel will start a file in secure-execution mode (`AT_SECURE`), in which the loader
//! silently skips a preloaded path. See ld.so(8), execve(2) and capabilities(7).

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{Mode, StatVfsMountFlags, getxattr, statvfs};
use rustix::process::{getegid, geteuid, getgid, getuid};
use rustix::thread::no_new_privs;

/// The privilege that executing `path` brings, to complete "it …".
pub fn gained_by(path: &Path) -> Option<&'static str> {
    let (user, group) = (getuid(), getgid());
    if (geteuid(), getegid()) != (user, group) {
        return Some("would inherit an effective user or group that is not the real one");
    }

    let metadata = path.metadata().ok()?;
    let mode = Mode::from_raw_mode(metadata.mode());
    let may_change_id = || no_new_privs() != Ok(true);
    let privilege =
        if mode.contains(Mode::SUID) && metadata.uid() != user.as_raw() && may_change_id() {
            "is setuid"
        } else if mode.contains(Mode::SGID | Mode::XGRP)
            && metadata.gid() != group.as_raw()
            && may_change_id()
        {
            "is setgid"
        } else if !user.is_root() && getxattr(path, "security.capability", &mut [0_u8; 0]).is_ok() {
            "has file capabilities"
        } else {
            return None;
        };
    let nosuid = statvfs(path).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::NOSUID));
    (!nosuid).then_some(privilege)
}
