//! Raw bytes as text.

/// Bytes in hexadecimal and as ASCII, padded as if there were `width` of them.
pub fn dump(bytes: &[u8], width: usize) -> String {
    let mut text = String::with_capacity(4 * width);
    for place in 0..width {
        let [high, low] = bytes.get(place).map_or([' '; 2], |&byte| hex_digits(byte));
        text.push(high);
        text.push(low);
        if place % 8 == 7 {
            text.push(' ');
        }
    }
    text.push(' ');
    text.extend(bytes.iter().map(|&b| if matches!(b, b' '..=b'~') { b as char } else { '.' }));
    text
}

pub fn hex_digits(byte: u8) -> [char; 2] {
    [byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[digit as usize] as char)
}
