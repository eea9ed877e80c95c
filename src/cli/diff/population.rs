//! `neurula diff` for more than two models.
//!
//! In place of a report on each pair, it groups the models into species by their distances, and lists each one's
//! nearest neighbour and the layers that vary most. Only `--json` gives the whole matrix of distances.

use std::io::Write;

use neurula_systems::HardwareInternals;
use serde_json::json;

use super::Diff;
use crate::{
    Checkpoint, Hardware, Result,
    cli::{
        Status, print_json, table,
        table::{figure, grouped},
    },
    dna::{Comparison, Population},
};

/// The models, and the layers, that fit on one screen.
const SHOWN: usize = 12;

impl Diff {
    pub(super) fn print_population(
        &self,
        out: &mut dyn Write,
        status: &mut Status,
        models: &[Checkpoint],
        comparison: &Comparison,
        hardware: &Hardware,
    ) -> Result<()> {
        let names = Vec::from_iter(self.models.iter().map(|path| path.display().to_string()));
        let are_alike = models.iter().all(|model| model.is_adapter() == models[0].is_adapter());
        neurula_tensor::ensure!(
            are_alike,
            Invalid,
            "a population cannot have both adapters and whole models; merge the adapters"
        );
        let (distances, mut diversity) = hardware.enter(|| {
            let population = Population::selected(models, comparison)?;
            Result::<_>::Ok((population.distances()?, population.diversity()))
        })?;
        let threshold = self.species.unwrap_or_else(|| distances.threshold());
        let (species, matrix) = (distances.species(threshold), distances.matrix());
        // Options, and the last bits of wide values, are in no distance.
        let mut unseen = None;
        for (model, name) in
            models.iter().zip(&names).skip(1).filter(|_| matrix.iter().all(|&distance| distance == 0.0))
        {
            let report = hardware.enter(|| comparison.run(&models[0], model))?;
            if !report.is_identical() {
                unseen = Some(format!("{} and {name} are too close for a distance. {report}", names[0]));
                break;
            }
        }
        *status = Status::from(unseen.is_some() || matrix.iter().any(|&distance| distance > 0.0));
        if self.json {
            let rows = Vec::from_iter(matrix.rows().into_iter().map(|row| row.to_vec()));
            return print_json(
                out,
                &json!({ "models": names, "distances": rows, "threshold": threshold, "species": species, "diversity": diversity }),
            );
        }

        unseen.iter().try_for_each(|unseen| writeln!(out, "{}", table::line(unseen)))?;
        let (count, most) =
            (species.iter().max().map_or(0, |last| last + 1), if self.all { usize::MAX } else { SHOWN });
        writeln!(
            out,
            "{} models in {count} species, with no step over {} within one.\n",
            names.len(),
            figure(threshold.into())
        )?;
        let mut order = Vec::from_iter(0..names.len());
        order.sort_unstable_by_key(|&member| (species[member], member));
        let row = |member: usize| {
            let others = (0..names.len()).filter(|&other| other != member);
            let nearest = others
                .min_by(|&a, &b| matrix[[member, a]].total_cmp(&matrix[[member, b]]))
                .expect("there are several");
            [
                names[member].clone(),
                species[member].to_string(),
                names[nearest].clone(),
                figure(matrix[[member, nearest]].into()),
            ]
        };
        table::write(
            out,
            ["model", "species", "nearest", "distance"],
            3,
            order.into_iter().take(most).map(row),
        )?;
        diversity.sort_by(|a, b| b.relative.total_cmp(&a.relative));
        let rows = diversity.iter().take(most).map(|layer| {
            [layer.layer.clone(), grouped(layer.parameters), figure(layer.deviation), figure(layer.relative)]
        });
        writeln!(out)?;
        table::write(out, ["layer", "parameters", "deviation", "relative"], 1, rows)?;
        if names.len().max(diversity.len()) > most {
            writeln!(out, "\n--all lists the rest.")?;
        }
        Ok(())
    }
}
