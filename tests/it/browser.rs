//! Opening a page in headless Chromium.

use std::fs;
use std::path::Path;
use std::process::Command;

use clearheap_text::Bytes;
use clearheap_text::page::Page;
use serde_json::{Value, json};

use crate::support::{Run, have, scratch};

/// Test with `have(BROWSER)` first.
pub const BROWSER: &str = "chromium";

const WATCH: &str = r#"<script>
const troubles = [];
addEventListener("error", (event) => troubles.push(event.message ?? "a load failed"), true);
addEventListener("securitypolicyviolation", (event) => troubles.push(event.blockedURI));
</script>"#;

/// Opens `page`, runs `script` in it as the body of an async function, and gives what that returns.
/// Fails if the page throws, or tries to load anything.
#[track_caller]
pub fn evaluate(page: &Path, script: &str) -> Value {
    let ask = format!(
        r#"<script>addEventListener("load", async () => {{
            const value = await (async () => {{ {script} }})().catch((e) => troubles.push(e.stack));
            await new Promise(setTimeout);
            const answer = new TextEncoder().encode(JSON.stringify([troubles, value ?? null]));
            document.documentElement.replaceChildren(`@[${{answer}}]@`);
        }});</script>"#
    );
    let folder = scratch();
    let copy = folder.path().join("page.html");
    let html = fs::read_to_string(page).unwrap().replacen("<body>", &format!("<body>{WATCH}"), 1);
    fs::write(&copy, html + &ask).unwrap();

    let shown = Command::new(BROWSER)
        .args(["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"])
        .args(["--host-resolver-rules=MAP * ~NOTFOUND", "--window-size=1280,900"])
        .args(["--virtual-time-budget=10000", "--dump-dom"])
        .arg(format!("--user-data-dir={}", folder.path().join("profile").display()))
        .arg(&copy)
        .run()
        .success();
    // The answer travels as a list of bytes, which the dump leaves unescaped.
    let answer = shown.stdout.split('@').nth(1).and_then(|list| serde_json::from_str(list).ok());
    let answer: Vec<u8> = answer.unwrap_or_else(|| panic!("no answer from {shown}"));
    let (troubles, value): (Vec<String>, Value) = serde_json::from_slice(&answer).unwrap();
    assert!(troubles.is_empty(), "in {}: {troubles:#?}", page.display());
    value
}

#[test]
fn a_page_shows_names_as_text_and_sizes_as_the_command_does() {
    if !have(BROWSER) {
        return;
    }
    let name = "vector<script>alert(1)</script><!-- é";
    let sizes = [0, 24, 1024, 1040, 10_239, 10_240, 13_568, 135_168, 1_048_592, 5 << 40];
    let page = Page { style: "", script: "document.body.append(el('p', {}, data[0]));" };
    let folder = scratch();
    let path = folder.path().join("page.html");
    page.write(&mut fs::File::create(&path).unwrap(), name, &(name, sizes)).unwrap();

    let script =
        "return [document.title, document.querySelector('p').innerText, data[1].map(bytes)]";
    let printed = sizes.map(|size| Bytes(size).to_string());
    assert_eq!(evaluate(&path, script), json!([name, name, printed]));
}
