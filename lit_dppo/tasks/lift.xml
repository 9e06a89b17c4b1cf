<mujoco model="lift">
  <compiler angle="radian"/>
  <!-- Elliptic cones with a high impratio keep a gripped object from creeping out. -->
  <option timestep="0.005" integrator="implicitfast" cone="elliptic" impratio="10"/>
  <visual>
    <global offwidth="640" offheight="480"/>
  </visual>

  <default>
    <!-- Only the hand, the fingers, the cube and the table collide. -->
    <default class="link">
      <geom type="capsule" size="0.025" contype="0" conaffinity="0" density="500" rgba="0.9 0.55 0.15 1"/>
      <joint armature="0.05" damping="1"/>
      <position kp="400" kv="20" forcerange="-20 20"/>
    </default>
    <default class="finger">
      <geom type="box" size="0.012 0.005 0.03" pos="0 0 -0.045" mass="0.05" conaffinity="0" condim="4"
            friction="1.2 0.02 0.001" rgba="0.25 0.25 0.3 1"/>
      <joint type="slide" range="0 0.04" armature="0.1" damping="8"/>
      <site type="box" size="0.013 0.006 0.031" pos="0 0 -0.045" rgba="0 0 0 0"/>
    </default>
  </default>

  <worldbody>
    <light pos="0.6 -0.4 1.5" dir="-0.2 0.3 -1"/>
    <camera name="track" pos="0.85 -0.55 0.45" xyaxes="0.69 0.72 0 -0.27 0.26 0.93"/>
    <geom name="table" type="plane" size="0.8 0.8 0.1" rgba="0.75 0.72 0.65 1"/>
    <geom class="link" type="cylinder" size="0.06 0.03" pos="0 0 0.03" rgba="0.25 0.25 0.3 1"/>

    <body name="turret" pos="0 0 0.2" childclass="link" gravcomp="1">
      <joint name="base" axis="0 0 1"/>
      <geom fromto="0 0 -0.14 0 0 0" size="0.035"/>
      <body name="upper_arm" gravcomp="1">
        <joint name="shoulder" axis="0 -1 0"/>
        <geom fromto="0 0 0 0.3 0 0"/>
        <body name="forearm" pos="0.3 0 0" gravcomp="1">
          <joint name="elbow" axis="0 -1 0"/>
          <geom fromto="0 0 0 0.3 0 0" size="0.02"/>
          <body name="hand" pos="0.3 0 0" gravcomp="1">
            <joint name="wrist_pitch" axis="0 -1 0"/>
            <joint name="wrist_yaw" axis="0 0 1"/>
            <geom type="box" size="0.02 0.055 0.012" pos="0 0 -0.01" contype="1"/>
            <site name="grip" pos="0 0 -0.06" size="0.004" rgba="0 0 0 0"/>
            <body name="left_finger" pos="0 0.005 0" childclass="finger" gravcomp="1">
              <joint name="left_finger" axis="0 1 0"/>
              <geom/>
              <site name="left_pad"/>
            </body>
            <body name="right_finger" pos="0 -0.005 0" childclass="finger" gravcomp="1">
              <joint name="right_finger" axis="0 -1 0"/>
              <geom/>
              <site name="right_pad"/>
            </body>
          </body>
        </body>
      </body>
    </body>

    <body name="cube" pos="0.35 0 0.02">
      <freejoint name="cube"/>
      <geom type="box" size="0.02 0.02 0.02" mass="0.08" rgba="0.8 0.15 0.15 1"/>
    </body>
  </worldbody>

  <equality>
    <joint joint1="left_finger" joint2="right_finger" solref="0.01 1"/>
  </equality>

  <actuator>
    <position class="link" joint="base"/>
    <position class="link" joint="shoulder"/>
    <position class="link" joint="elbow"/>
    <position class="link" joint="wrist_pitch"/>
    <position class="link" joint="wrist_yaw"/>
    <position joint="left_finger" kp="400" forcerange="-10 10"/>
  </actuator>

  <sensor>
    <touch name="left_touch" site="left_pad"/>
    <touch name="right_touch" site="right_pad"/>
    <framepos name="grip_position" objtype="site" objname="grip"/>
    <framelinvel name="grip_velocity" objtype="site" objname="grip"/>
  </sensor>
</mujoco>
