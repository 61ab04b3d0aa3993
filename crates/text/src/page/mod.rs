//! The frame of every HTML page: one file, which may load nothing.
//!
//! A page's own script builds it from `data`, with the helpers in `frame.js`. What a program or a
//! user named reaches the page only through `data`, and so stays text.

use std::io::{self, Write};

use serde::Serialize;

/// A kind of page.
pub struct Page {
    /// Its own CSS, which follows `frame.css`.
    pub style: &'static str,
    /// Its own JavaScript, which follows `frame.js`.
    pub script: &'static str,
}

const POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:";

impl Page {
    /// Writes the page, whose script finds `title` and `data` under those names.
    pub fn write(&self, out: &mut dyn Write, title: &str, data: &impl Serialize) -> io::Result<()> {
        let Self { style, script } = self;
        let (frame_style, frame_script) = (include_str!("frame.css"), include_str!("frame.js"));
        // With no `<` in it, nothing can end its element early.
        let json = serde_json::to_string(&(title, data))?.replace('<', "\\u003c");
        write!(
            out,
            r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>clearheap</title>
<link rel="icon" href="data:,">
<style>
{frame_style}{style}</style>
<body>
<noscript>This page needs JavaScript.</noscript>
<script id="data" type="application/json">{json}</script>
<script>
{frame_script}{script}</script>
"#
        )
    }
}
