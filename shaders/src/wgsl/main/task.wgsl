// What a task's functions may use, beside the three lengths.

alias State = array<f32, STATE>;
alias Observation = array<f32, OBSERVATIONS>;
alias Outputs = array<f32, ACTIONS>;

struct Step {
    reward: f32,
    is_over: bool,
}
