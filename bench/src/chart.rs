//! Draws the ratios in a table of results as SVG.

use std::io;

use anyhow::Result;

const ROW_PIXELS: usize = 18;
const TOP: usize = 44;
/// Each panel's title, where its ratio of 1 is drawn, and whether a higher one is better.
const PANELS: [(&str, f64, bool); 2] = [
    ("Speed, Basalt over the peer", 280.0, true),
    ("Server CPU, the peer over Basalt", 600.0, false),
];
const PIXELS_PER_DOUBLING: f64 = 42.0;

pub fn run() -> Result<()> {
    let table = io::read_to_string(io::stdin())?;
    let rows: Vec<_> = table.lines().filter_map(parse).collect();
    let height = TOP + ROW_PIXELS * rows.len();
    println!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="820" height="{height}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/>"#
    );
    for (place, (name, _)) in rows.iter().enumerate() {
        println!(r#"<text x="8" y="{}">{name}</text>"#, TOP + ROW_PIXELS * place);
    }
    for (panel, (title, even, is_higher_better)) in PANELS.into_iter().enumerate() {
        println!(r#"<text x="{}" y="18" font-weight="bold">{title}</text>"#, even - 70.0);
        for (place, (_, ratios)) in rows.iter().enumerate() {
            let gain = if is_higher_better { ratios[panel] } else { ratios[panel].recip() };
            let (end, y) = (even + gain.log2() * PIXELS_PER_DOUBLING, TOP + ROW_PIXELS * place);
            let (left, right) = (end.min(even), end.max(even));
            let colour = if gain >= 1.0 { "steelblue" } else { "chocolate" };
            println!(
                r#"<path d="M{left:.0} {}H{right:.0}" stroke="{colour}" stroke-width="12"/><text x="{:.0}" y="{y}">{gain:.1}</text>"#,
                y - 4,
                right + 4.0
            );
        }
        println!(r#"<path d="M{even} 26V{height}" stroke="gray"/>"#);
    }
    println!("</svg>");
    Ok(())
}

/// A workload, and its ratios of speed and CPU.
fn parse(row: &str) -> Option<(String, [f64; 2])> {
    let mut cells = row.split('|').skip(1).map(str::trim);
    let name = cells.next()?.replace(['`', '<', '&'], "");
    Some((name, [cells.next()?.parse().ok()?, cells.next()?.parse().ok()?]))
}
