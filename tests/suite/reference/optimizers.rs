//! The optimizers, by PyTorch's formulas.

use super::Array;
use crate::harness::*;

#[derive(Clone, Copy, Debug)]
pub enum Rule {
    Sgd { momentum: f64, dampening: f64, is_nesterov: bool },
    Adam { betas: [f64; 2], epsilon: f64, is_decoupled: bool, is_amsgrad: bool },
    RmsProp { alpha: f64, epsilon: f64, momentum: f64, is_centered: bool },
}

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub rule: Rule,
    pub weight_decay: f64,
    pub largest_value: Option<f64>,
    pub largest_norm: Option<f64>,
}

/// A parameter, and what an optimizer remembers of it.
#[derive(Clone)]
pub struct Member {
    pub value: Array,
    steps: i32,
    memory: [Array; 3],
}

impl Member {
    pub fn new(value: Array) -> Self {
        let zeros = value.full_like(0.0).widened();
        Self { value, steps: 0, memory: [(); 3].map(|()| zeros.clone()) }
    }
}

impl Settings {
    /// Moves each member along its gradient.
    pub fn step(&self, rate: f64, members: &mut [Member], gradients: &[&Array]) {
        for (member, gradient) in members.iter_mut().zip(self.clipped(gradients)) {
            member.steps += 1;
            member.value = self.moved(rate, member, gradient).cast(member.value.dtype);
        }
    }

    fn clipped(&self, gradients: &[&Array]) -> Vec<Array> {
        let largest = self.largest_value.unwrap_or(INF);
        let gradients = gradients.iter().map(|g| g.loosened().clamp(-largest, largest).loosened());
        let gradients: Vec<Array> = gradients.collect();
        let Some(largest) = self.largest_norm else { return gradients };

        let dtype = if gradients.iter().all(|g| g.dtype == F64) { F64 } else { F32 };
        let all = Array::concat(gradients.iter().map(|g| g.flatten().cast(dtype)), 0);
        let factor = (largest / &(all.square().sum(..).sqrt() + 1e-6)).minimum(1.0);
        gradients.iter().map(|g| g * factor.cast(g.dtype)).collect()
    }

    fn moved(&self, rate: f64, member: &mut Member, mut gradient: Array) -> Array {
        let (mut value, steps) = (member.value.detach().loosened(), member.steps);
        match self.rule {
            Rule::Adam { is_decoupled: true, .. } => {
                value = value * (1.0 - rate * self.weight_decay)
            }
            _ => gradient = gradient + &value * self.weight_decay,
        }
        let averaged = |mean: &Array, next: &Array, kept: f64| mean * kept + next * (1.0 - kept);
        let direction = match (self.rule, &mut member.memory) {
            (Rule::Sgd { momentum: 0.0, .. }, _) => gradient,
            (Rule::Sgd { momentum, dampening, is_nesterov }, [velocity, ..]) => {
                let gained = if steps == 1 { 1.0 } else { 1.0 - dampening };
                *velocity = &*velocity * momentum + &gradient * gained;
                if is_nesterov { gradient + &*velocity * momentum } else { velocity.clone() }
            }
            (Rule::Adam { betas, epsilon, is_amsgrad, .. }, [mean, square, largest]) => {
                *mean = averaged(mean, &gradient, betas[0]);
                *square = averaged(square, &gradient.square(), betas[1]);
                *largest = if is_amsgrad { largest.maximum(&*square) } else { square.clone() };
                let [first, second] = betas.map(|beta| 1.0 - beta.powi(steps));
                &*mean / first / ((&*largest / second).sqrt() + epsilon)
            }
            (Rule::RmsProp { alpha, epsilon, momentum, is_centered }, [square, mean, velocity]) => {
                *square = averaged(square, &gradient.square(), alpha);
                if is_centered {
                    *mean = averaged(mean, &gradient, alpha);
                }
                let spread = (&*square - mean.square()).maximum(0.0).sqrt();
                *velocity = &*velocity * momentum + gradient / (spread + epsilon);
                velocity.clone()
            }
        };
        value - direction * rate
    }
}
