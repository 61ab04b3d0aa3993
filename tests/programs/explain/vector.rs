//! A call that the standard library makes for a line of the program.

fn main() {
    let mut numbers = Vec::new();
    numbers.push(1_u32);
}
