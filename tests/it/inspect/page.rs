//! `--html`, in a real browser.

use clearheap_text::Bytes;
use serde_json::json;

use super::subject::{Malloc, inspect, list, number, view};
use crate::browser::{BROWSER, evaluate};
use crate::support::{have, scratch};

/// Looks up each of `addresses` as a user would, then zooms.
const VISIT: &str = r#"
    const byId = (id) => document.getElementById(id);
    const { width, height } = byId("map");
    const pixels = byId("map").getContext("2d").getImageData(0, 0, width, height);
    // The colours of blocks in use and of free ones, as a little-endian word holds them.
    const painted = [0xffd06f2f, 0xff3fb0f0].map((c) => new Uint32Array(pixels.data.buffer).includes(c));
    const details = addresses.map((address) => {
      byId("address").value = address;
      byId("find").requestSubmit();
      return byId("detail").value.split(";")[0];
    });
    const scales = ["whole", "zoom-in"].map((id) => (byId(id).click(), byId("scale").value));
    return { title: document.title, lines: byId("lines").innerText, painted, details, scales };
"#;

#[test]
fn the_map_shows_the_chunks_that_the_text_lists() {
    if !have(BROWSER) {
        return;
    }
    let (subject, folder) = (Malloc::Glibc.start("churn.c", &["1"]), scratch());
    let page = folder.path().join("heap.html");
    let summary = view(&subject.pid, &["--html", page.to_str().unwrap()]);
    let chunks = view(&subject.pid, &["chunks"]);
    let mut chunks = list(&chunks["chunks"]).to_vec();
    chunks.sort_by_key(|chunk| (chunk["state"].to_string(), chunk["arena"].as_u64()));
    chunks.dedup_by_key(|chunk| (chunk["state"].to_string(), chunk["arena"].as_u64()));
    assert!(chunks.len() > 12);

    let mut addresses = Vec::from_iter(chunks.iter().map(|chunk| chunk["address"].clone()));
    addresses.push("0x10".into());
    let shown = evaluate(&page, &format!("const addresses = {}; {VISIT}", json!(addresses)));
    let mut details = Vec::from_iter(chunks.iter().map(|chunk| {
        let [address, state] = ["address", "state"].map(|field| chunk[field].as_str().unwrap());
        format!("{address}: {}, {state}", Bytes(number(&chunk["size"])))
    }));
    details.push("0x10 is not an address in the heap.".into());
    assert_eq!(shown["details"], json!(details));
    assert_eq!(shown["title"], format!("Process {} (churn): glibc heap", subject.pid));
    let rss = format!("RSS\t{}", Bytes(number(&summary["rss"])));
    assert!(shown["lines"].as_str().unwrap().contains(&rss), "{shown}");
    assert_eq!(shown["painted"], json!([true, true]));
    let [whole, closer] = list(&shown["scales"]) else { panic!("{shown}") };
    assert_ne!(whole, closer);
}

#[test]
fn a_page_that_cannot_be_written_does_not_cost_the_text() {
    let (subject, folder) = (Malloc::Glibc.start("places.c", &[]), scratch());
    inspect(&subject.pid, &["--html", folder.path().to_str().unwrap()])
        .code(125)
        .stdout_has("in use")
        .stderr_has("cannot write");
}
