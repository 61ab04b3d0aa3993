//! Builds the libraries that the command embeds, and leaves them in `OUT_DIR`.
//!
//! `cargo install` installs only binaries, and a package cannot give a dependency a profile of its
//! own. So this writes a workspace with a one-line crate for each library, and runs cargo there.

use std::error::Error;
use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

/// The crates that the libraries are made of. `clearheap-NAME` is a dependency of this package,
/// and publishes its folder through `links`.
const CRATES: &[&str] = &["alloc", "malloc", "probe", "reach", "translate", "wire"];

const LIBRARIES: &[Library] = &[
    Library { name: "clearheap", kind: Kind::Shared, from: "malloc", body: "shared_library" },
    Library { name: "clearheap", kind: Kind::Static, from: "malloc", body: "static_library" },
    Library { name: "clearheap_probe", kind: Kind::Shared, from: "probe", body: "library" },
];

/// The same for a debug command: the libraries have only one form, the one that ships.
const PROFILE: &str = r#"
[profile.library]
inherits = "release"
opt-level = 3
lto = "fat"
codegen-units = 1
panic = "abort"
strip = "debuginfo"
"#;

const SHARED_LINK_ARGS: &[&str] = &[
    // A missing symbol fails the build, and not the programs that preload the library.
    "-Wl,-z,defs",
    // Lazy binding would enter the loader from inside malloc.
    "-Wl,-z,now",
    // Blocks and handlers outlive any `dlclose`.
    "-Wl,-z,nodelete",
    // The library's calls to its own functions are direct, and cost no lookup at start.
    "-Wl,-Bsymbolic-functions",
];

struct Library {
    /// As `-l` takes it.
    name: &'static str,
    kind: Kind,
    /// The one of `CRATES` that defines `body`.
    from: &'static str,
    /// The macro that expands to the library's exports and panic handler.
    body: &'static str,
}

#[derive(Clone, Copy)]
enum Kind {
    Shared,
    Static,
}

fn main() -> Result {
    if env::var("CARGO_CFG_TARGET_OS")? != "linux" || env::var("CARGO_CFG_TARGET_ENV")? != "gnu" {
        println!("cargo::error=the clearheap command needs Linux with glibc");
        return Ok(());
    }
    // Loading libgcc_s for its unwinder would be an eighth of the time that `run` adds.
    println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");

    let out = PathBuf::from(env::var("OUT_DIR")?);
    let workspace = out.join("libraries");
    write_workspace(&workspace)?;
    lock_dependencies(&workspace)?;

    for library in LIBRARIES {
        let file = out.join(library.file());
        library.build(&workspace, &file)?;
        let mut hasher = DefaultHasher::new();
        hasher.write(&fs::read(&file)?);
        println!("cargo::rustc-env=HASH_OF_{}={:016x}", library.file(), hasher.finish());
    }
    Ok(())
}

impl Library {
    fn file(&self) -> String {
        match self.kind {
            Kind::Shared => format!("lib{}.so", self.name),
            Kind::Static => format!("lib{}.a", self.name),
        }
    }

    fn crate_type(&self) -> &'static str {
        match self.kind {
            Kind::Shared => "cdylib",
            Kind::Static => "staticlib",
        }
    }

    fn package(&self) -> String {
        format!("{}-{}", self.name, self.crate_type())
    }

    fn write_package(&self, workspace: &Path) -> Result {
        let Self { name, from, body, .. } = self;
        let (package, crate_type) = (self.package(), self.crate_type());
        let manifest = format!(
            r#"
            [package]
            name = "{package}"
            edition = "2024"

            [lib]
            name = "{name}"
            path = "lib.rs"
            crate-type = ["{crate_type}"]

            [dependencies]
            clearheap-{from} = "*"
            "#
        );
        let folder = workspace.join(package);
        fs::create_dir_all(&folder)?;
        fs::write(folder.join("Cargo.toml"), manifest)?;
        fs::write(folder.join("lib.rs"), format!("#![no_std] clearheap_{from}::{body}!();"))?;
        Ok(())
    }

    fn build(&self, workspace: &Path, file: &Path) -> Result {
        let target = env::var("TARGET")?;
        let mut cargo = cargo(workspace, "rustc")?;
        cargo.args(["--profile", "library", "--target", &target]);
        cargo.args(["--package", &self.package(), "--"]);
        // The cross linker, wherever the user configured it.
        if let Ok(linker) = env::var("RUSTC_LINKER") {
            cargo.arg(format!("-Clinker={linker}"));
        }
        let built = workspace.join("target").join(&target).join("library").join(self.file());
        match self.kind {
            Kind::Shared => {
                cargo.args(SHARED_LINK_ARGS.iter().map(|arg| format!("-Clink-arg={arg}")));
                run(cargo.arg(format!("-Clink-arg=-Wl,-soname,{}", self.file())))?;
                fs::copy(built, file)?;
            }
            Kind::Static => {
                run(&mut cargo)?;
                fs::copy(built, file)?;
                self.drop_compiler_builtins(file)?;
            }
        }
        Ok(())
    }

    /// Leaves only the object that LTO made. The rest is megabytes of arithmetic that the C
    /// compiler's runtime has too, with functions such as `cbrt` that would take libm's place.
    fn drop_compiler_builtins(&self, archive: &Path) -> Result {
        let ar = || Command::new(env::var_os("AR").unwrap_or("ar".into()));
        let members = run(ar().arg("t").arg(archive))?;
        let others = members.lines().filter(|member| !member.starts_with(self.name));
        run(ar().arg("ds").arg(archive).args(others))?;
        Ok(())
    }
}

fn write_workspace(workspace: &Path) -> Result {
    let members: Vec<_> = LIBRARIES.iter().map(Library::package).collect();
    let mut manifest = format!("[workspace]\nresolver = \"3\"\nmembers = {members:?}\n{PROFILE}");

    // Packaged crates name one another by version alone, so a path dependency would not do.
    manifest += "[patch.crates-io]\n";
    for name in CRATES {
        let folder = env::var(format!("DEP_CLEARHEAP_{}_FOLDER", name.to_uppercase()))?;
        let escaped = folder.replace('\\', "\\\\").replace('"', "\\\"");
        manifest += &format!("clearheap-{name}.path = \"{escaped}\"\n");
        println!("cargo::rerun-if-changed={folder}/src");
        println!("cargo::rerun-if-changed={folder}/Cargo.toml");
    }
    for library in LIBRARIES {
        library.write_package(workspace)?;
    }
    Ok(fs::write(workspace.join("Cargo.toml"), manifest)?)
}

/// Pins the versions that the command itself is built with.
fn lock_dependencies(workspace: &Path) -> Result {
    let lock = workspace.join("Cargo.lock");
    fs::write(&lock, fs::read("Cargo.lock")?)?;
    println!("cargo::rerun-if-changed=Cargo.lock");

    // `cargo install` without `--locked` has fetched newer versions instead of these.
    let mut tree = cargo(workspace, "tree")?;
    tree.args(["--edges", "no-dev", "--target", &env::var("TARGET")?]);
    if !tree.output()?.status.success() {
        fs::remove_file(lock)?;
    }
    Ok(())
}

/// A cargo that inherits none of the flags, features and wrappers of the build that runs us.
fn cargo(workspace: &Path, subcommand: &str) -> Result<Command> {
    const OUTER: &[&str] =
        &["CARGO_CFG_", "CARGO_FEATURE_", "CARGO_PROFILE_", "CLIPPY_", "RUSTC_WORKSPACE_WRAPPER"];
    let mut cargo = Command::new(env::var("CARGO")?);
    // It stays in this package's folder, to find a configuration that names vendored sources.
    cargo.args([subcommand, "--offline", "--manifest-path"]).arg(workspace.join("Cargo.toml"));
    // The outer build holds the lock of its own folders.
    let folders = ["CARGO_TARGET_DIR", "CARGO_BUILD_BUILD_DIR"];
    cargo.envs(folders.map(|variable| (variable, workspace.join("target"))));
    for (name, _) in env::vars_os() {
        if OUTER.iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes())) {
            cargo.env_remove(name);
        }
    }
    // This outranks every other source of flags, configuration files included.
    cargo.env("CARGO_ENCODED_RUSTFLAGS", "");
    Ok(cargo)
}

/// Runs a tool, and returns its standard output.
fn run(command: &mut Command) -> Result<String> {
    let tool = command.get_program().display().to_string();
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.map_err(|error| format!("cannot run {tool}: {error}"))?;
    if !output.status.success() {
        return Err(format!("{tool} failed ({})", output.status).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}
