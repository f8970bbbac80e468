set:
  data.first_tasks: 2
  model.diagnostics: Diagnostics
  model.diagnostics.predict: []
columns: {‖K_AB‖: tasks.1.coupling.0, Drift: tasks.1.drift_by_task.0}
correlate: [‖K_AB‖, Drift]
rows:
  pair_1_2: {label: Task 1 then 2, method: finetune, set: {data.classes: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]}}
  pair_1_3: {label: Task 1 then 3, method: finetune, set: {data.classes: [0, 1, 4, 5, 2, 3, 6, 7, 8, 9]}}
  pair_1_4: {label: Task 1 then 4, method: finetune, set: {data.classes: [0, 1, 6, 7, 2, 3, 4, 5, 8, 9]}}
  pair_1_5: {label: Task 1 then 5, method: finetune, set: {data.classes: [0, 1, 8, 9, 2, 3, 4, 5, 6, 7]}}
  pair_2_3: {label: Task 2 then 3, method: finetune, set: {data.classes: [2, 3, 4, 5, 0, 1, 6, 7, 8, 9]}}
  pair_2_4: {label: Task 2 then 4, method: finetune, set: {data.classes: [2, 3, 6, 7, 0, 1, 4, 5, 8, 9]}}
  pair_2_5: {label: Task 2 then 5, method: finetune, set: {data.classes: [2, 3, 8, 9, 0, 1, 4, 5, 6, 7]}}
  pair_3_4: {label: Task 3 then 4, method: finetune, set: {data.classes: [4, 5, 6, 7, 0, 1, 2, 3, 8, 9]}}
  pair_3_5: {label: Task 3 then 5, method: finetune, set: {data.classes: [4, 5, 8, 9, 0, 1, 2, 3, 6, 7]}}
  pair_4_5: {label: Task 4 then 5, method: finetune, set: {data.classes: [6, 7, 8, 9, 0, 1, 2, 3, 4, 5]}}
