//! Tests whether a term is needed in a fit to batches whose noise may be correlated.
//!
//! Noise is taken to be autoregressive: each batch keeps some part of the deviation of the one
//! before. The fits with and without the term each take the part that suits them best, so a series
//! that merely wanders is not mistaken for one that has shifted.

use super::Batch;

/// Least squares over some terms, for each part that noise may keep.
pub struct Regression {
    /// The inner products of the terms and, last, the batches, once that part is taken out.
    products: Vec<Vec<Vec<f64>>>,
    correlations: Vec<f64>,
    count: usize,
    /// The sum of squares that sampling alone would leave.
    floor: f64,
}

impl Regression {
    /// Each term has a value for each batch.
    pub fn new(batches: &[Batch], mut terms: Vec<Vec<f64>>, correlations: &[f64]) -> Self {
        terms.push(batches.iter().map(|batch| batch.root).collect());
        let products = |&kept: &f64| {
            let whitened = Vec::from_iter(terms.iter().map(|term| {
                let first = term[0] * (1.0 - kept * kept).sqrt();
                let rest = term.windows(2).map(|pair| pair[1] - kept * pair[0]);
                Vec::from_iter([first].into_iter().chain(rest))
            }));
            let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum();
            let row = |a: &Vec<f64>| whitened.iter().map(|b| dot(a, b)).collect();
            whitened.iter().map(row).collect()
        };
        Self {
            products: correlations.iter().map(products).collect(),
            correlations: correlations.to_vec(),
            count: batches.len(),
            floor: batches.iter().map(|batch| batch.variance).sum(),
        }
    }

    /// Each of `terms` but the `fixed` first, after its score: by how many standard deviations of a
    /// normal variable the fit is better with it than without.
    pub fn scores(&self, terms: &[usize], fixed: usize) -> impl Iterator<Item = (f64, usize)> {
        // One degree goes to the correlation.
        let freedom = (self.count as f64 - terms.len() as f64 - 1.0).max(1.0);
        // A timer samples steady work more evenly than chance would. A series that is so clean could
        // pass for a random walk with one large move, so it is judged with the noise that it lacks.
        let expected = self.floor * freedom / self.count as f64;
        let lacking = (expected - self.residual(terms, 0.0)).max(0.0);
        let with = self.residual(terms, lacking);
        let variance = with / freedom;
        terms[fixed..].iter().map(move |&tested| {
            let others = Vec::from_iter(terms.iter().copied().filter(|&term| term != tested));
            let t_squared = (self.residual(&others, lacking) - with).max(0.0) / variance;
            // Wallace's approximation of Student's distribution.
            (
                ((freedom - 0.5) * (t_squared / freedom).ln_1p()).sqrt(),
                tested,
            )
        })
    }

    /// The least sum of squares, if independent noise with the sum of squares `added` were there too.
    fn residual(&self, terms: &[usize], added: f64) -> f64 {
        let residual = |(products, kept): (&Vec<Vec<f64>>, &f64)| {
            let order = [terms, &[products.len() - 1]].concat();
            let row = |&a: &usize| Vec::from_iter(order.iter().map(|&b| products[a][b]));
            let mut rows = Vec::from_iter(order.iter().map(row));
            // Gaussian elimination leaves the residual in the last corner.
            for pivot in 0..terms.len() {
                let (done, rest) = rows.split_at_mut(pivot + 1);
                let top = &done[pivot];
                for row in rest.iter_mut().filter(|_| top[pivot] > 1e-12) {
                    let factor = row[pivot] / top[pivot];
                    (row.iter_mut().zip(top)).for_each(|(it, top)| *it -= factor * top);
                }
            }
            rows[terms.len()][terms.len()].max(0.0) + added * (1.0 + kept * kept)
        };
        (self.products.iter().zip(&self.correlations))
            .map(residual)
            .fold(f64::MAX, f64::min)
    }
}

/// The score that a normal variable passes, either way, with this chance. It is close for the
/// small chances that are asked about.
pub fn critical_score(chance: f64) -> f64 {
    let bound = -2.0 * (chance.min(0.01) / 2.0).ln();
    (bound - (std::f64::consts::TAU * bound).ln()).sqrt()
}
