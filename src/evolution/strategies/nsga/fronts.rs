//! Sorting by dominance and by crowding.
//!
//! The first front is the points that no other beats in every objective, the second is the same among the rest, and so on.
//! Points are taken in lexicographic order, in which none dominates an earlier one, and each finds its front by bisection
//! (Zhang and others, 2015). A repeated point counts as dominated, so copies never crowd a front.

/// Where a point stands.
#[derive(Clone, Copy)]
pub struct Standing {
    pub index: usize,
    /// Counted from 0.
    pub front: usize,
    /// The crowding distance: the sum over the objectives of the gap between its neighbours, as a share of the front's range.
    /// It is infinite at the ends.
    pub room: f64,
}

/// Whether `a` is at least as high as `b` in every objective.
pub fn covers(a: &[f64], b: &[f64]) -> bool {
    a.iter().zip(b).all(|(a, b)| a >= b)
}

/// The indices in each front, without the points that are not finite.
fn sort(points: &[&[f64]]) -> Vec<Vec<usize>> {
    let mut order =
        Vec::from_iter((0..points.len()).filter(|&index| points[index].iter().all(|x| x.is_finite())));
    order.sort_by(|&a, &b| points[b].partial_cmp(points[a]).expect("they are finite"));
    let mut fronts = Vec::<Vec<usize>>::new();
    for index in order {
        // Along a front of two objectives, the second only rises.
        let rivals = if points[index].len() == 2 { 1 } else { usize::MAX };
        let front = fronts.partition_point(|front| {
            front.iter().rev().take(rivals).any(|&other| covers(points[other], points[index]))
        });
        fronts.resize_with(fronts.len().max(front + 1), Vec::new);
        fronts[front].push(index);
    }
    fronts
}

/// The best `count` of `points`, from the first front on, and within each from the most room down.
pub fn select(points: &[&[f64]], count: usize) -> Vec<Standing> {
    let mut chosen = Vec::new();
    for (front, members) in sort(points).into_iter().enumerate() {
        if chosen.len() >= count {
            break;
        }
        let mut own = Vec::from_iter(members.into_iter().map(|index| Standing { index, front, room: 0.0 }));
        for (objective, _) in points[0].iter().enumerate() {
            let value = |standing: &Standing| points[standing.index][objective];
            own.sort_by(|a, b| value(a).total_cmp(&value(b)));
            let last = own.len() - 1;
            let range = value(&own[last]) - value(&own[0]);
            for place in (0..=last).filter(|_| range > 0.0) {
                let is_end = place == 0 || place == last;
                own[place].room += if is_end {
                    f64::INFINITY
                } else {
                    (value(&own[place + 1]) - value(&own[place - 1])) / range
                };
            }
        }
        own.sort_by(|a, b| b.room.total_cmp(&a.room));
        chosen.extend(own);
    }
    chosen.truncate(count);
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Noise;

    #[test]
    fn the_fronts_are_those_that_peeling_gives() {
        for width in 2..5 {
            let values =
                Vec::from_iter((0..300 * width).map(|at| f64::from(Noise::new(1).normal(at as u64))));
            let points = Vec::from_iter(values.chunks(width));
            let mut rest = Vec::from_iter(0..points.len());
            for mut front in sort(&points) {
                let is_beaten = |&own: &usize| {
                    rest.iter().any(|&other| {
                        other != own && (0..width).all(|at| points[other][at] > points[own][at])
                    })
                };
                let (beaten, expected): (Vec<_>, Vec<_>) = rest.iter().copied().partition(is_beaten);
                front.sort_unstable();
                assert_eq!(front, expected);
                rest = beaten;
            }
            assert!(rest.is_empty());
        }
    }

    #[test]
    fn the_ends_and_the_lonely_survive_and_copies_and_failures_come_last() {
        let points = [[0.0, 4.0], [1.0, 3.0], [1.5, 2.5], [4.0, 0.0], [4.0, 0.0], [f64::NAN, 9.0]];
        let chosen = select(&points.each_ref().map(|point| &point[..]), 9);
        let found = Vec::from_iter(chosen.iter().map(|own| (own.index, own.front, own.room)));
        assert_eq!(
            found,
            [(3, 0, f64::INFINITY), (0, 0, f64::INFINITY), (2, 0, 1.5), (1, 0, 0.75), (4, 1, 0.0)]
        );
    }
}
