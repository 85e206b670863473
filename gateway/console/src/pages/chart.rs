//! Line charts of the last few minutes.

use basalt_proto::activity::{KEPT_SAMPLES, PERIOD};
use maud::{Markup, html};

const HEIGHT: f64 = 100.0;

pub struct Line {
    pub name: &'static str,
    /// The samples, latest first. `None` leaves a gap where nothing was measured.
    pub values: Vec<Option<f64>>,
}

pub fn chart(title: &str, lines: [Line; 2], spell: fn(f64) -> String) -> Markup {
    let top = lines.iter().flat_map(|line| &line.values).flatten().copied().fold(0.0, f64::max);
    let span =
        lines.iter().map(|line| line.values.len()).max().unwrap_or(0).clamp(30, KEPT_SAMPLES);
    html! {
        figure.card {
            h2 { (title) }
            p.legend {
                @for (number, line) in lines.iter().enumerate() {
                    span class={ "key c" (number) } {
                        (line.name) " " b { (line.values.first().copied().flatten().map_or("–".into(), spell)) }
                    }
                }
            }
            svg.chart viewBox={ "0 0 " (span - 1) " " (HEIGHT) } preserveAspectRatio="none" role="img" aria-label=(title) {
                @for (number, line) in lines.iter().enumerate() {
                    path class={ "c" (number) } d=(path(&line.values, span, top)) {}
                }
            }
            p.axis {
                span { "last " (PERIOD.as_secs() * span as u64) " s" }
                @if top > 0.0 { span { "peak " (spell(top)) } }
            }
        }
    }
}

fn path(values: &[Option<f64>], span: usize, top: f64) -> String {
    let (mut path, mut is_drawing) = (String::new(), false);
    for (x, value) in (0..span).rev().zip(values) {
        if let Some(value) = value {
            let y = HEIGHT * (1.0 - value / top.max(f64::MIN_POSITIVE));
            // A line of no length shows a lone value as a dot.
            path += &if is_drawing { format!("L{x} {y:.1}") } else { format!("M{x} {y:.1}h0") };
        }
        is_drawing = value.is_some();
    }
    path
}
