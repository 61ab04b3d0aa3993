//! Tests of the built command and libraries, from outside. They are one binary so as to link once.

mod browser;
mod cache;
mod checker;
mod explain;
mod heap;
mod inspect;
mod install;
mod libraries;
mod manual;
mod outputs;
mod real_programs;
mod record;
mod refusals;
mod replay;
mod run;
mod rust;
mod settings;
mod support;
mod verdict;
