//! The ratios as an SVG bar chart, on a logarithmic scale.

use crate::report::{Row, times};

const WIDTH: f64 = 900.0;
const ROW_HEIGHT: usize = 20;
const TOP: usize = 52;
/// Where the names end and the scale starts.
const LEFT: f64 = 340.0;
const SCALE: [f64; 8] = [0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0];

pub fn svg(rows: &[Row]) -> String {
    let bottom = TOP + rows.len() * ROW_HEIGHT;
    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{}" font-family="sans-serif" font-size="12">"#,
            bottom + 10
        ),
        r#"<rect width="100%" height="100%" fill="white"/>"#.into(),
        text(
            WIDTH / 2.0,
            20,
            "middle",
            "Times better than mongod. A tick marks the target; orange falls short of it.",
        ),
    ];
    for ratio in SCALE {
        let x = position(ratio);
        parts.push(format!(r#"<path d="M{x:.0} {TOP}V{bottom}" stroke="gainsboro"/>"#));
        parts.push(text(x, TOP - 8, "middle", &format!("{ratio}x")));
    }
    for (index, row) in rows.iter().enumerate() {
        let y = TOP + index * ROW_HEIGHT;
        let (even, end, target) =
            (position(1.0), position(row.ratio().unwrap_or(1.0)), position(row.workload.target));
        let colour = if row.falls_short() { "darkorange" } else { "steelblue" };
        parts.extend([
            text(LEFT - 10.0, y + 14, "end", row.workload.name),
            format!(r#"<path d="M{even:.0} {}H{end:.0}" stroke="{colour}" stroke-width="14"/>"#, y + 10),
            format!(r#"<path d="M{target:.0} {}v18" stroke="black"/>"#, y + 1),
            text(end.max(target) + 6.0, y + 14, "start", &row.ratio().map_or("failed".into(), times)),
        ]);
    }
    parts.join("\n") + "\n</svg>\n"
}

/// Ratios beyond the scale stop at its ends.
fn position(ratio: f64) -> f64 {
    let doublings = (ratio / SCALE[0]).log2().clamp(0.0, (SCALE.len() - 1) as f64);
    LEFT + doublings * (WIDTH - LEFT) / SCALE.len() as f64
}

fn text(x: f64, y: usize, anchor: &str, content: &str) -> String {
    let content = content.replace('&', "&amp;").replace('<', "&lt;");
    format!(r#"<text x="{x:.0}" y="{y}" text-anchor="{anchor}">{content}</text>"#)
}
