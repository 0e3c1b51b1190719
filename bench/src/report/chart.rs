//! The headline ratios as an SVG bar chart.

use super::Report;

const WIDTH: f64 = 640.0;
const BARS_START: f64 = 240.0;
const LONGEST_BAR: f64 = 340.0;
const TOP: f64 = 36.0;
const ROW: f64 = 28.0;
/// The chart brings its own background, since the page around it need not follow the reader's colour scheme.
const STYLE: &str = "text{font:13px system-ui,sans-serif;fill:#1f2328}\
    .paper{fill:#fff}.bar{fill:#2f6fdb}line{stroke:#7d8590;stroke-dasharray:3 3}\
    @media(prefers-color-scheme:dark){text{fill:#e6edf3}.paper{fill:#0d1117}.bar{fill:#4c8ff5}}";

/// None if no charted ratio was measured.
pub fn draw(reports: &[Report]) -> Option<String> {
    let verdicts = reports.iter().flat_map(|report| &report.claims);
    let bars: Vec<_> = verdicts.filter_map(|verdict| Some((verdict.bar?, verdict.value?.median))).collect();
    let unit = LONGEST_BAR / bars.iter().map(|&(_, ratio)| ratio).reduce(f64::max)?.max(1.0);
    let bottom = TOP + ROW * bars.len() as f64;
    let parity = BARS_START + unit;
    let rows: String = bars.iter().enumerate().map(|(index, &(label, ratio))| row(index, label, ratio, unit)).collect();
    let height = bottom + 24.0;
    let caption = bottom + 14.0;
    Some(format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {height}" role="img">
<title>Sandpost's throughput as a multiple of each baseline's</title>
<style>{STYLE}</style>
<rect class="paper" width="{WIDTH}" height="{height}" rx="6"/>
<text x="12" y="22" style="font-weight:600">Sandpost's throughput as a multiple of each baseline's</text>
{rows}<line x1="{parity:.1}" x2="{parity:.1}" y1="{TOP}" y2="{bottom}"/>
<text x="{parity:.1}" y="{caption}" text-anchor="middle">1×</text>
</svg>
"#
    ))
}

fn row(index: usize, label: &str, ratio: f64, unit: f64) -> String {
    let top = TOP + ROW * index as f64 + 4.0;
    let baseline = top + 14.0;
    let width = ratio * unit;
    // A short bar's figure goes past the line at 1×, and not across it.
    let figure = BARS_START + ratio.max(1.0) * unit + 6.0;
    format!(
        r#"<text x="12" y="{baseline}">{label}</text>
<rect class="bar" x="{BARS_START}" y="{top}" width="{width:.1}" height="19" rx="2"/>
<text x="{figure:.1}" y="{baseline}">{ratio:.2}×</text>
"#
    )
}
