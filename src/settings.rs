//! The library's settings as flags. Each flag becomes the variable of the same name.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::os::unix::ffi::OsStrExt;

use clap::builder::{PossibleValue, TypedValueParser};
use clap::{Arg, ArgAction, ArgMatches};
use clearheap_alloc::setting::{About, Fit, Setting, Values};

use crate::error::{Error, Result, Status};

/// Every setting, with the value of its flag if that was given.
pub struct Settings(Vec<(About, Option<OsString>)>);

impl Settings {
    /// The variables that the flags stand for.
    ///
    /// Inherited variables are checked too: here a mistake can still stop the program from starting.
    pub fn variables(self) -> Result<Vec<(&'static OsStr, OsString)>> {
        let mut variables = Vec::new();
        for (about, flag) in self.0 {
            let variable = variable(&about);
            if let Some(value) = flag {
                check(format_args!("--{}", about.name), &value, about.values)?;
                variables.push((variable, value));
            } else if let Some(value) = env::var_os(variable).filter(|value| !value.is_empty()) {
                check(variable.display(), &value, about.values)?;
            }
        }
        Ok(variables)
    }
}

fn variable(about: &About) -> &'static OsStr {
    OsStr::from_bytes(about.variable.to_bytes())
}

fn check(name: impl Display, value: &OsStr, values: Values) -> Result<()> {
    match values.parse(value.as_bytes()) {
        Some(_) => Ok(()),
        None => Err(Error::new(Status::Usage, format!("{name} is {value:?}; expected {values}"))),
    }
}

fn flag(about: About) -> Arg {
    let flag = Arg::new(about.name).long(about.name).help(about.help);
    let flag = flag.help_heading("Settings").action(ArgAction::Set).overrides_with(about.name);
    let flag = flag.value_parser(Unchecked(about.values));
    match about.values {
        Values::Switch => flag.num_args(0).default_missing_value("1"),
        Values::Fit => flag.value_name("POLICY"),
        Values::UpTo(_) => flag.value_name("N").allow_negative_numbers(true),
    }
}

/// Lists the values for help and completion, and leaves [`check`] to treat flags as it does variables.
#[derive(Clone)]
struct Unchecked(Values);

impl TypedValueParser for Unchecked {
    type Value = OsString;

    fn parse_ref(
        &self,
        _: &clap::Command,
        _: Option<&Arg>,
        value: &OsStr,
    ) -> Result<OsString, clap::Error> {
        Ok(value.to_owned())
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        let fits = Fit::ALL.into_iter().map(|fit| PossibleValue::new(fit.name()));
        (self.0 == Values::Fit).then(|| Box::new(fits) as _)
    }
}

impl clap::Args for Settings {
    fn augment_args(command: clap::Command) -> clap::Command {
        command.args(Setting::ALL.map(|setting| flag(setting.about())))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Settings {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let abouts = Setting::ALL.map(Setting::about);
        Ok(Self(abouts.map(|about| (about, matches.get_one(about.name).cloned())).into()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|settings| *self = settings)
    }
}
