//! Man pages and shell completions, made from the definition of the command line.

use std::path::Path;

use clap_complete::{Generator, Shell};
use clap_mangen::Man;

use super::File;

/// Where below `share` each shell looks by itself.
const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/clearheap"),
    (Shell::Fish, "fish/vendor_completions.d/clearheap.fish"),
    (Shell::Zsh, "zsh/site-functions/_clearheap"),
];

pub fn files(cli: clap::Command, share: &Path) -> Vec<File> {
    let mut cli = cli.bin_name("clearheap").disable_help_subcommand(true);
    cli.build();

    let mut files = Vec::new();
    add_pages(&cli, &share.join("man/man1"), &mut files);
    for (shell, path) in COMPLETIONS {
        let mut script = Vec::new();
        shell.generate(&cli, &mut script);
        files.push((share.join(path), script));
    }
    files
}

fn add_pages(command: &clap::Command, folder: &Path, files: &mut Vec<File>) {
    let man = Man::new(command.clone()).source(concat!("clearheap ", env!("CARGO_PKG_VERSION")));
    let mut page = Vec::new();
    man.render(&mut page).expect("writing to memory succeeds");
    files.push((folder.join(man.get_filename()), page));

    for subcommand in command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()) {
        add_pages(subcommand, folder, files);
    }
}
