// The JSON that comes from world/src.

/** 0 is a forager, and 1 a hunter. */
export type Kind = 0 | 1;

export interface Settings {
  seed: number;
  size: number;
  food: number;
  mutation: number;
  hunters: boolean;
}

export interface Census {
  tick: number;
  plants: number;
  /** By kind: each living species, and its size. */
  species: [number, number][][];
}

export interface Tensor {
  name: string;
  shape: number[];
  values: number[];
}

export interface Genes {
  number: number;
  traits: Record<string, number>;
  tensors: Tensor[];
}

export interface Portrait {
  number: number;
  kind: Kind;
  species: number | null;
  isEgg: boolean;
  age: number;
  generation: number | null;
  meals: number;
  energy: number;
  senses: number[];
  /** The activations of each, once it has taken a step under the probe. */
  layers: number[][];
  own: Genes | null;
  mother: Genes | null;
  motherLives: boolean;
  sisters: number[];
  daughters: number[];
}
